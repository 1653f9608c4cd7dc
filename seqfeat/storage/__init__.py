"""This package opens files, on a disk or in an object store, and decompresses them."""
