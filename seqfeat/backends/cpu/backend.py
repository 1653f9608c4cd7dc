"""The CPU as a back end. Its device memory is the host's."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import ModuleType

import numpy as np

from seqfeat.backends.cpu.combine import BLOCK_VALUES, combine_block
from seqfeat.backends.cpu.key_index import CpuKeyIndex
from seqfeat.backends.cpu.reduce import CpuPooler
from seqfeat.backends.interface import Operand
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, allocate
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit.loader import processor


class CpuBackend:
    device = "cpu"
    xp: ModuleType = np

    def __init__(self, threads: int = 1) -> None:
        self.model = processor()[0]
        self.threads = threads

    def active(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")  # as silent about infinities as the kernels are

    def to_device(self, array: Array) -> Array:
        return np.ascontiguousarray(array)

    def to_host(self, array: Array) -> Array:
        return array

    def where_true(self, mask: Array) -> Array:
        return np.flatnonzero(mask)

    def sort(self, values: Array) -> None:
        values.sort()

    def pooler(self, table: EmbeddingTable | None) -> CpuPooler:
        return CpuPooler(table, self.threads)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return CpuKeyIndex(table).positions

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        width = left.values.shape[1]
        results, step = allocate((left.length, width), result_type), max(1, BLOCK_VALUES // width)
        blocks = [slice(start, start + step) for start in range(0, len(results), step)]
        run = functools.partial(combine_block, operator, left, right, results)
        parallel_map(run, blocks, self.threads)
        return results
