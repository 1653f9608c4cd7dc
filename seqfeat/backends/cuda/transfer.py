"""Moves arrays to and from the card through a few reusable pinned buffers.

Pinned copies are several times faster than pageable ones, but pinning is slow, so buffers are few and kept.
Each has its own stream: while one thread's kernel runs, the others' copies proceed.
"""

import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from seqfeat.backends.cuda.pinned import pinned_buffer
from seqfeat.data.arrays import Array, is_on_host

CHANNELS = 8  # with fewer, 16 threads queue for them
COPY_STEP = 16 << 20
_ALIGNMENT = 256


def room_for(sizes: Iterable[int]) -> int:
    """Bytes that hold blocks of `sizes`, each aligned for any load."""
    return sum(size + -size % _ALIGNMENT for size in sizes)


def address_of(resident: Any) -> int:
    return int(resident.data.ptr)


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class Channel:
    """A stream, a pinned buffer, and a device buffer that is handed out block by block."""

    def __init__(self) -> None:
        # Not `non_blocking`, so that it keeps its order with CuPy's own work on the default stream.
        self.stream = cupy.cuda.Stream()
        self.urgent_stream = cupy.cuda.Stream(priority=-1)  # for a slow, narrow kernel beside a wide one
        self._pinned: Array = np.empty(0, np.uint8)
        self._used = 0
        self.free()

    def free(self) -> None:
        self._device, self._device_bytes = cupy.cuda.MemoryPointer(cupy.cuda.Memory(0), 0), 0

    def reset(self, pinned_bytes: int, device_bytes: int) -> None:
        """Makes room, with a margin so that a slightly larger chunk does not allocate again."""
        self._used = 0
        if len(self._pinned) < pinned_bytes:
            self._pinned = pinned_buffer(pinned_bytes * 5 // 4)
        if self._device_bytes < device_bytes:
            self.free()
            self._device, self._device_bytes = cupy.cuda.alloc(device_bytes * 5 // 4), device_bytes * 5 // 4

    def scratch(self, size: int) -> int:
        """The address of `size` unused bytes on the device."""
        address = int(self._device.ptr) + self._used
        self._used += room_for([size])
        assert self._used <= self._device_bytes, "reset() was told too little"
        return address

    def stage(self, array: Array) -> int:
        """The address that `array` will have once `send` has run."""
        if not is_on_host(array):
            return address_of(array)
        self._pinned[self._used : self._used + array.nbytes] = _bytes(array)
        return self.scratch(array.nbytes)

    def send(self) -> None:
        """Uploads what was staged, in one copy. Take any `scratch` afterwards."""
        assert self._used <= len(self._pinned), "reset() was told too little"
        self._copy(self._device.ptr, self._pinned.ctypes.data, self._used)

    def send_to(self, address: int, array: Array) -> None:
        self.reset(array.nbytes, 0)
        self._pinned[: array.nbytes] = _bytes(array)
        self._copy(address, self._pinned.ctypes.data, array.nbytes)

    def receive(self, blocks: Sequence[tuple[int, Array]]) -> None:
        """Waits for the stream, and fills each array from its address."""
        # The stream has read the pinned buffer by the time it writes to it.
        offsets = np.cumsum([0, *(array.nbytes for _, array in blocks)]).tolist()
        assert offsets[-1] <= len(self._pinned), "reset() was told too little"
        for (address, array), offset in zip(blocks, offsets, strict=False):
            self._copy(self._pinned.ctypes.data + offset, address, array.nbytes)
        self.stream.synchronize()
        for (_, array), offset in zip(blocks, offsets, strict=False):
            _bytes(array)[:] = self._pinned[offset : offset + array.nbytes]

    def _copy(self, target: int, source: int, size: int) -> None:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self.stream.ptr)


class Channels:
    def __init__(self, device: int) -> None:
        self._device = device
        # Last in, first out: a channel that is never needed never pins memory.
        self._idle: queue.LifoQueue[Channel] = queue.LifoQueue()
        with cupy.cuda.Device(device):
            for _ in range(CHANNELS):
                self._idle.put(Channel())

    @contextmanager
    def borrow(self) -> Iterator[Channel]:
        """Also makes the card this thread's current device."""
        channel = self._idle.get()
        try:
            with cupy.cuda.Device(self._device):
                try:
                    yield channel
                finally:
                    channel.stream.synchronize()
        finally:
            self._idle.put(channel)

    def free_idle(self) -> None:
        with self._idle.mutex:
            for channel in self._idle.queue:
                channel.free()

    def upload(self, array: Array, address: int) -> None:
        """Copies a contiguous array of any size to the card."""
        self._in_steps(array, address, lambda channel, place, piece: channel.send_to(place, piece))

    def download(self, address: int, array: Array) -> None:
        def receive(channel: Channel, place: int, piece: Array) -> None:
            channel.reset(piece.nbytes, 0)
            channel.receive([(place, piece)])

        self._in_steps(array, address, receive)

    def _in_steps(self, array: Array, address: int, copy: Callable[[Channel, int, Array], None]) -> None:
        def step(start: int) -> None:
            with self.borrow() as channel:
                copy(channel, address + start, _bytes(array)[start : start + COPY_STEP])

        starts = range(0, array.nbytes, COPY_STEP)
        if len(starts) <= CHANNELS:
            list(map(step, starts))
            return
        with ThreadPoolExecutor(CHANNELS) as copiers:
            list(copiers.map(step, starts))
