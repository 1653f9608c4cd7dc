"""Access to files, on a disk or in an object store, compressed or not."""
