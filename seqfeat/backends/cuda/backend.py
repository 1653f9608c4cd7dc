"""This back end computes on an NVIDIA GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

import cupy
import numpy as np
from cupy.cuda import runtime
from numpy.typing import DTypeLike

from seqfeat.backends.base import Gpu
from seqfeat.backends.cuda.combine import combine
from seqfeat.backends.cuda.compiler import nvrtc_version
from seqfeat.backends.cuda.device import cuda_device
from seqfeat.backends.cuda.key_index import CudaKeyIndex
from seqfeat.backends.cuda.reduce import CudaPooler
from seqfeat.backends.cuda.segments import tally
from seqfeat.backends.reduction import Operand, Pooled, Tally
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import SeqfeatError

_SORT_BYTES = 32 << 10  # of counters, beside a copy of the values


class CudaBackend(Gpu):
    """It decodes on the host and uploads. Each `active` block has a stream of its own."""

    xp: ModuleType = cupy

    def __init__(self, number: int, memory: int | None = None) -> None:
        count = device_count()
        if number >= count:
            raise SeqfeatError(f"this machine has only {count} visible GPU(s), numbered from 0")
        self._gpu = cuda_device(number, memory)
        if memory:
            self._gpu.free_memory()  # of an earlier job in this process
        self.budget = self._gpu.free_bytes()
        self.device, self.model = f"cuda:{number}", self._gpu.model

    @contextmanager
    def active(self) -> Iterator[None]:
        with self._gpu.active(), np.errstate(all="ignore"):  # on the host too, as with the CPU's back end
            yield

    def upload(self, arrays: Sequence[Array]) -> list[Array]:
        return self._gpu.upload(arrays)

    def download(self, arrays: Sequence[Array]) -> list[Array]:
        return self._gpu.download(arrays)

    def _copy_to_device(self, array: Array) -> Array:
        return self._gpu.to_device(array)

    def _copy_to_host(self, array: Array) -> Array:
        return self._gpu.to_host(array)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return self._gpu.empty(shape, dtype)

    def free_bytes(self) -> int:
        return self._gpu.free_bytes()

    def free_memory(self) -> None:
        self._gpu.free_memory()

    def sort(self, values: Array) -> Array:
        """Sort with Thrust, whose work space is allocated first because it does not survive a failure."""
        with self.active():
            allocate = cupy.cuda.get_allocator()
            room = [allocate(values.nbytes * 9 // 8 + _SORT_BYTES)]

            def from_room(size: int) -> cupy.cuda.MemoryPointer:
                return room.pop() if room and size <= room[0].mem.size else allocate(size)

            with cupy.cuda.using_allocator(from_room):
                values.sort()
        return values

    def pooler(self, table: EmbeddingTable | None) -> CudaPooler:
        return CudaPooler(self._gpu, table)

    def tally(self, pooled: Pooled) -> Tally:
        with self.active():
            return tally(self._gpu, pooled)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return CudaKeyIndex(self._gpu, table).positions

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        with self.active():
            return combine(self._gpu, operator, left, right, result_type)


def device_count() -> int:
    return int(runtime.getDeviceCount())


def versions() -> dict[str, str]:
    return {"CuPy": cupy.__version__, "NVRTC": nvrtc_version()}
