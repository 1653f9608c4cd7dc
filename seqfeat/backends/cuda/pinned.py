"""Host memory that the card can copy to and from directly.

CUDA's own allocator pins small pages one by one, and holds up other threads' calls meanwhile. Registering
huge pages that are there already takes a fraction of that.
"""

import contextlib
import mmap
import weakref

import cupy
import numpy as np
from cupy.cuda import runtime

from seqfeat.data.arrays import Array

HUGE_PAGE = 2 << 20


def pinned_buffer(size: int) -> Array:
    """At least `size` bytes, for the current device. They stay pinned while any view of them lives."""
    if size >= HUGE_PAGE:
        # Not every kernel has huge pages, and not every driver registers memory.
        with contextlib.suppress(OSError, runtime.CUDARuntimeError):
            return _registered(size + -size % HUGE_PAGE)
    memory = cupy.cuda.PinnedMemory(size)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, size)


def _registered(size: int) -> Array:
    mapping = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    mapping.madvise(mmap.MADV_DONTFORK)  # or a write after a fork could go to a copy that the card never sees
    to_boundary = -np.frombuffer(mapping, np.uint8).ctypes.data % HUGE_PAGE
    array = np.frombuffer(mapping, np.uint8, size, to_boundary)
    array[:: mmap.PAGESIZE] = 0  # faults them in outside the driver's lock
    runtime.hostRegister(array.ctypes.data, size, 0)
    weakref.finalize(array, _unregister, array.ctypes.data, mapping).atexit = False
    return array


def _unregister(start: int, mapping: mmap.mmap) -> None:
    """It is given the `mapping` only so that this outlives its registration."""
    with contextlib.suppress(runtime.CUDARuntimeError):  # the card may have failed since
        runtime.hostUnregister(start)
