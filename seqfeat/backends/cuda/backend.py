"""A GPU as a back end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType

import cupy
import numpy as np
from cupy.cuda import runtime

from seqfeat.backends.cuda.combine import combine
from seqfeat.backends.cuda.compiler import nvrtc_version
from seqfeat.backends.cuda.device import cuda_device
from seqfeat.backends.cuda.key_index import CudaKeyIndex
from seqfeat.backends.cuda.reduce import CudaPooler
from seqfeat.backends.interface import Operand
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import SeqfeatError

_SORT_BYTES = 32 << 10  # of counters, beside a copy of the values


class CudaBackend:
    threads = 1
    xp: ModuleType = cupy

    def __init__(self, number: int, memory: int | None = None) -> None:
        count = device_count()
        if number >= count:
            raise SeqfeatError(f"this machine has only {count} visible GPU(s), numbered from 0")
        self._card = cuda_device(number, memory)
        if memory:
            self._card.free_memory()  # of an earlier job in this process
        self.budget = self._card.free_bytes()
        self.device, self.model = f"cuda:{number}", self._card.model

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._card.active(), np.errstate(all="ignore"):  # on the host too, as with the CPU's back end
            yield

    def to_device(self, array: Array) -> Array:
        return self._card.to_device(array)

    def to_host(self, array: Array) -> Array:
        return self._card.to_host(array)

    def where_true(self, mask: Array) -> Array:
        """Not CuPy's `flatnonzero`, in whose kernel compute-sanitizer finds a race."""
        so_far = cupy.cumsum(mask.ravel().astype(cupy.int64))
        count = int(so_far[-1]) if mask.size else 0
        places: Array = cupy.searchsorted(so_far, cupy.arange(1, count + 1))
        return places

    def free_bytes(self) -> int:
        return self._card.free_bytes()

    def free_memory(self) -> None:
        self._card.free_memory()

    def sort(self, values: Array) -> None:
        """Thrust does not survive a failed allocation, so its room is taken beforehand."""
        with self.active():
            allocate = cupy.cuda.get_allocator()
            room = [allocate(values.nbytes * 9 // 8 + _SORT_BYTES)]

            def from_room(size: int) -> cupy.cuda.MemoryPointer:
                return room.pop() if room and size <= room[0].mem.size else allocate(size)

            with cupy.cuda.using_allocator(from_room):
                values.sort()

    def pooler(self, table: EmbeddingTable | None) -> CudaPooler:
        return CudaPooler(self._card, table)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return CudaKeyIndex(self._card, table).positions

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        with self.active():
            return combine(self._card, operator, left, right, result_type)


def device_count() -> int:
    return int(runtime.getDeviceCount())


def versions() -> dict[str, str]:
    return {"CuPy": cupy.__version__, "NVRTC": nvrtc_version()}
