"""Speed measurements. Run each from the repository's root, as `python -m benchmarks.ctr`."""
