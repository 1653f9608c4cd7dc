"""A `ChunkStream` queues one chunk's copies and kernels. While they run, other chunks' streams proceed."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import DTypeLike

from seqfeat.backends.cuda.pinned import MAX_UNPINNED_BYTES, PinnedPool
from seqfeat.data.arrays import BFLOAT16, Array

_ALIGNMENT = 256  # suits any load
_MAX_LOCKED_COPY = 128 << 10  # a smaller copy takes less time than regaining the interpreter lock


def address_of(array: Any) -> int:
    """Return the address of an array on the GPU, or 0 for None."""
    return 0 if array is None else int(array.data.ptr)


def cupy_type(dtype: DTypeLike) -> DTypeLike:
    """Return the type that holds `dtype` on the GPU. CuPy has no bfloat16, so that is uint16."""
    return np.uint16 if dtype == BFLOAT16 else dtype


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class ChunkStream:
    """This is a CUDA stream, with the pinned buffers that its queued copies have yet to read."""

    def __init__(self, buffers: PinnedPool) -> None:
        # Not `non_blocking`, so that it keeps its order with a caller's own CuPy work on the default stream.
        self.cuda = cupy.cuda.Stream()
        self._buffers = buffers
        self._in_use: list[Array] = []

    def wait(self) -> None:
        """Wait until all queued work is done, and return its buffers to the pool."""
        self.cuda.synchronize()
        self._in_use.clear()

    def send(self, arrays: Sequence[Array], starts: Sequence[int], address: int) -> None:
        """Queue one copy that puts each contiguous array at its start, counted from `address`."""
        self._in_use.append(staged := self._buffers.lend(starts[-1] + arrays[-1].nbytes))
        for array, start in zip(arrays, starts, strict=True):
            target: Any = staged.data if array.nbytes <= _MAX_LOCKED_COPY else staged
            target[start : start + array.nbytes] = as_bytes(array)
        self._copy(address, staged.ctypes.data, len(staged))

    def upload(self, arrays: Sequence[Array]) -> list[Array]:
        """Queue one copy of contiguous arrays into one new allocation, and return them there."""
        if not arrays:
            return []
        *starts, _ = accumulate((array.nbytes + -array.nbytes % _ALIGNMENT for array in arrays), initial=0)
        memory = cupy.cuda.alloc(starts[-1] + arrays[-1].nbytes)
        self.send(arrays, starts, memory.ptr)
        return [
            cupy.ndarray(array.shape, cupy_type(array.dtype), memory + start)
            for array, start in zip(arrays, starts, strict=True)
        ]

    def download(self, arrays: Sequence[Any]) -> list[Array]:
        """Copy contiguous arrays into one lent buffer, and wait. Neighbours on the GPU share a copy."""
        copies: list[list[int]] = []  # each one's source, size and place in the buffer
        places, size, allocation = {}, 0, None
        for array in sorted(arrays, key=address_of):
            address = address_of(array)
            if array.data.mem is not allocation or address != copies[-1][0] + copies[-1][1]:
                size += -size % _ALIGNMENT
                copies.append([address, 0, size])
            places[id(array)], allocation = size, array.data.mem
            copies[-1][1] += array.nbytes
            size += array.nbytes
        buffer = self._buffers.lend(size)
        if size <= MAX_UNPINNED_BYTES:
            self.wait()  # or the copy would wait inside the driver, and hold up other threads
        self._in_use.append(buffer)
        for address, nbytes, place in copies:
            self._copy(buffer.ctypes.data + place, address, nbytes)
        self.wait()
        return [
            np.frombuffer(buffer, each.dtype, each.size, places[id(each)]).reshape(each.shape)
            for each in arrays
        ]

    @contextmanager
    def fork(self, is_wanted: bool) -> Iterator[cupy.cuda.Stream]:
        """Yield an urgent stream that runs beside this one during the block, or else this one."""
        if not is_wanted:
            yield self.cuda
            return
        self._urgent.wait_event(self.cuda.record())
        try:
            yield self._urgent
        finally:
            self.cuda.wait_event(self._urgent.record())

    @functools.cached_property
    def _urgent(self) -> cupy.cuda.Stream:
        return cupy.cuda.Stream(priority=-1)

    def _copy(self, target: int, source: int, size: int) -> None:
        if size:
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.cuda.ptr)
