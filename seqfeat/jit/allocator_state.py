"""This is the record that `storage/disk_arrays.py` shares with the kernels of `jit/allocator.py`."""

import numpy as np

# The functions of the C library that the kernels call. The record has the address of each.
FUNCTIONS = (
    *("malloc", "calloc", "free", "mmap", "munmap", "madvise"),
    *("mkstemp", "unlink", "posix_fallocate", "close", "pthread_mutex_lock", "pthread_mutex_unlock"),
)
_FIELDS = (
    "errno",  # the address of the function that returns where `errno` is
    "mutex",
    "pattern",  # of a file's name, as `mkstemp` takes it
    "name",  # room for a copy of that
    "name_bytes",
    "smallest",  # smaller arrays go to `malloc`, and are not counted
    "room",  # for the other arrays in memory
    "in_memory",
    "on_disk",
    "most_on_disk",
    "first",  # of the blocks that are files
    "failure",  # the error number of the last file that could not be made
)
STATE = np.dtype([(name, "i8") for name in (*FUNCTIONS, *_FIELDS)])
