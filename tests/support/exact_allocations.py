"""A pytest plugin for compute-sanitizer, which cannot see a stray access that stays inside one allocation."""

import cupy
from cupy.cuda import runtime

from seqfeat.backends.cuda import transfer


class ExactChannel(transfer.Channel):
    """Gives every block an allocation of its own, with no byte to spare."""

    def reset(self, pinned_bytes, device_bytes):
        super().reset(pinned_bytes, 0)
        self.blocks = []

    def scratch(self, size):
        self.blocks.append(cupy.cuda.Memory(size))
        return self.blocks[-1].ptr

    def stage(self, array):
        if isinstance(array, cupy.ndarray):
            return array.data.ptr
        address = self.scratch(array.nbytes)
        self._copy(address, array.ctypes.data, array.nbytes)
        runtime.streamSynchronize(self.stream.ptr)
        return address

    def send(self):
        pass


transfer.Channel = ExactChannel
cupy.cuda.set_allocator(None)
