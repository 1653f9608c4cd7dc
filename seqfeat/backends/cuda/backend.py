"""This back end computes on an NVIDIA GPU."""

import functools
from collections.abc import Callable, Mapping, Sequence

import cupy
from cupy.cuda import runtime

from seqfeat.backends.base import Decoded
from seqfeat.backends.cuda import nvcomp, page_launch, segments, tuning
from seqfeat.backends.cuda.compiler import nvrtc_version
from seqfeat.backends.cuda.decode import decode_pages
from seqfeat.backends.cuda.device import CudaDevice
from seqfeat.backends.cuda.key_index import CudaKeyIndex
from seqfeat.backends.cuda.reduce import CudaPooler
from seqfeat.backends.ids import Hashing
from seqfeat.backends.reduction import PRODUCTS, Operand, Pooled, Tally, combined_width
from seqfeat.data.arrays import Array
from seqfeat.data.span import Encoded
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import SeqfeatError
from seqfeat.inputs.bound import SequenceColumn

_SORT_BYTES = 32 << 10  # of counters, beside a copy of the values


class CudaBackend(CudaDevice):
    """This back end decodes and computes with the kernels of kernels/."""

    def decode_pages(
        self, fetched: Sequence[Encoded], inputs: Sequence[SequenceColumn]
    ) -> Mapping[SequenceColumn, Decoded]:
        return decode_pages(self, fetched, inputs)

    def compile_ahead(self) -> None:
        page_launch.decoding_kernels(self, self.page_threads)
        self.kernels(segments.SOURCE, {})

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
        return CudaPooler(self, table)

    def tally(self, pooled: Pooled) -> Tally:
        with self.active():
            return segments.tally(self, pooled)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return CudaKeyIndex(self, table).positions

    def hashed(self, ids: Array, hashing: Hashing) -> Array:
        """Launch kernels/keys/hash.cu."""
        with self.active():
            (ids,), rows = self.upload([ids]), self.empty(ids.shape, "int64")
            kernel = self.kernels("keys/hash.cu", tuning.hash_definitions(hashing.function(ids)))("hash_ids")
            self.launch(kernel, tuning.thread_each(len(ids)), [ids, len(ids), *hashing.arguments(ids), rows])
            return rows

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        """Launch kernels/combine.cu."""
        rows, width, right_width = left.length, left.values.shape[1], right.values.shape[1]
        if right.length != rows or right_width not in (1, width):
            raise ValueError("the operands differ in shape")
        if any(picked is not None and picked.dtype != "int64" for picked in (left.rows, right.rows)):
            raise TypeError("rows are picked by int64")
        types = (left.values.dtype.name, right.values.dtype.name, result_type)
        with self.active():
            results = self.empty((rows, combined_width(operator, left)), result_type)
            name, lanes = ("products", tuning.team_of(width)) if operator in PRODUCTS else ("combine", width)
            kernel = self.kernels("combine.cu", tuning.combine_definitions(operator, *types))(name)
            operands = [None if array is None else self.upload([array])[0] for array in (*left, *right)]
            (blocks, _, _), block = tuning.grid_and_block(rows, lanes)
            self.launch(kernel, ((blocks, 1, 1), block), [*operands, right_width, results, rows, width])
            return results


_backend_of = functools.cache(CudaBackend)  # so that a process's later runs find their kernels loaded


def start(number: int, memory: int | None) -> CudaBackend:
    """Return the back end of one GPU, with a budget of `memory` or else of all that is free."""
    if number >= (count := device_count()):
        raise SeqfeatError(f"this machine has only {count} visible GPU(s), numbered from 0")
    backend = _backend_of(number, memory)
    # On any stream, the caller may still be filling arrays for us, or reading results whose memory we reuse.
    cupy.cuda.Device(number).synchronize()
    if memory:
        backend.free_memory()  # of an earlier job in this process
    backend.budget = backend.free_bytes()
    return backend


def device_count() -> int:
    return int(runtime.getDeviceCount())


def versions() -> dict[str, str]:
    zstd = "decompressed by nvCOMP" if nvcomp.installed() else "decompressed on the host"
    return {"CuPy": cupy.__version__, "NVRTC": nvrtc_version(), "ZSTD pages": zstd}
