"""Pinned memory is host memory that a GPU can copy to and from directly, several times faster.

CUDA's own allocator pins small pages one by one, and holds up other threads' calls meanwhile. Registering
huge pages that are there already takes a fraction of that.
"""

import contextlib
import mmap
import threading
import weakref

import cupy
import numpy as np
from cupy.cuda import runtime

from seqfeat.data.arrays import Array

HUGE_PAGE = 2 << 20
MAX_UNPINNED_BYTES = 64 << 10  # the driver copies this much as quickly from ordinary memory
_MAX_IDLE = 32  # buffers, beyond which a new one replaces the oldest


class PinnedPool:
    """A pool lends pinned buffers and takes them back, because pinning takes far longer than a copy."""

    def __init__(self) -> None:
        self._idle: list[Array] = []
        self._lock = threading.Lock()

    def lend(self, size: int) -> Array:
        """Return `size` bytes, which go back to the pool when the last view of them is dropped."""
        if size <= MAX_UNPINNED_BYTES:
            return np.empty(size, np.uint8)
        with self._lock:  # a returning buffer is appended without it, which moves no other
            fits = [(len(own), at) for at, own in enumerate(self._idle) if size <= len(own) <= 3 * size]
            buffer = self._idle.pop(min(fits)[1]) if fits else None
            if buffer is None and len(self._idle) > _MAX_IDLE:
                del self._idle[0]
        if buffer is None:
            buffer = pinned_buffer(size * 9 // 8)  # the margin fits a slightly larger chunk
        # Views of this array keep it alive. Views of a plain slice would point past it, at `buffer`.
        lent = np.frombuffer(buffer.data, np.uint8, size)
        weakref.finalize(lent, self._idle.append, buffer).atexit = False
        return lent


def pinned_buffer(size: int) -> Array:
    """Pin at least `size` bytes for the current device. They stay pinned while any view of them lives."""
    if size >= HUGE_PAGE:
        # Not every kernel has huge pages, and not every driver registers memory.
        with contextlib.suppress(OSError, runtime.CUDARuntimeError):
            return _registered(size + -size % HUGE_PAGE)
    memory = cupy.cuda.PinnedMemory(size)
    return np.frombuffer(cupy.cuda.PinnedMemoryPointer(memory, 0), np.uint8, size)


def _registered(size: int) -> Array:
    """Map huge pages and register them with CUDA."""
    mapping = mmap.mmap(-1, size + HUGE_PAGE, flags=mmap.MAP_PRIVATE)
    mapping.madvise(mmap.MADV_HUGEPAGE)
    mapping.madvise(mmap.MADV_DONTFORK)  # or a write after a fork could go to a copy that the GPU never sees
    to_boundary = -np.frombuffer(mapping, np.uint8).ctypes.data % HUGE_PAGE
    array = np.frombuffer(mapping, np.uint8, size, to_boundary)
    array[:: mmap.PAGESIZE] = 0  # faults them in outside the driver's lock
    runtime.hostRegister(array.ctypes.data, size, 0)
    weakref.finalize(array, _unregister, array.ctypes.data, mapping).atexit = False
    return array


def _unregister(start: int, mapping: mmap.mmap) -> None:
    """Unpin a buffer. The `mapping` is passed only so that it lives until then."""
    with contextlib.suppress(runtime.CUDARuntimeError):  # the GPU may have failed since
        runtime.hostUnregister(start)
