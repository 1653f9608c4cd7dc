"""This back end computes on the CPU. Its device's memory is the host's, so nothing is ever copied."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import DTypeLike

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.combine import combine_block
from seqfeat.backends.cpu.key_index import CpuKeyIndex
from seqfeat.backends.cpu.ordering import sort_in_parallel
from seqfeat.backends.cpu.reduce import CpuPooler
from seqfeat.backends.reduction import Operand, Pooled, Pooler, Tally
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, Positions, allocate
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit.loader import processor

STEP = 1 << 17  # values whose temporaries stay in the cache


class CpuBackend(Backend):
    """A call takes up to `threads` threads, and a call of `alone` up to `all_threads`."""

    device = "cpu"

    def __init__(self, threads: int = 1, all_threads: int | None = None) -> None:
        self.model = processor()[0]
        self.threads, self._all_threads = threads, all_threads or threads

    @property
    def alone(self) -> "CpuBackend":
        return CpuBackend(self._all_threads)

    def active(self) -> AbstractContextManager[object]:
        return np.errstate(all="ignore")  # NumPy must be as silent about infinities as the kernels are

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        return allocate(shape, dtype)

    def in_steps(self, count: int, work: Callable[[slice], object], step: int | None = None) -> None:
        step = step or STEP
        steps = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        parallel_map(work, steps, self.threads)

    def take(self, values: Array, order: Positions) -> Array:
        """Return `values[order]`, gathered on all threads."""
        taken = allocate((len(order), *values.shape[1:]), values.dtype)
        self.in_steps(len(order), lambda step: values.take(order[step], 0, taken[step], "clip"))
        return taken

    def sort(self, values: Array) -> Array:
        return sort_in_parallel(values, self.threads if len(values) >= self.threads * STEP else 1)

    def pooler(self, table: EmbeddingTable | None) -> Pooler:
        return CpuPooler(table, self.threads)

    def tally(self, pooled: Pooled) -> Tally:
        counts, unknown = pooled.counts, pooled.unknown.sum(axis=1)
        first = np.full(len(counts), counts.shape[1])
        if unknown.any():
            first = np.where(unknown, (pooled.unknown > 0).argmax(axis=1), first)
        return Tally(counts.sum(axis=1), unknown, (counts == 0).sum(axis=1), first)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return CpuKeyIndex(table).positions

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        width = left.values.shape[1]
        results = allocate((left.length, width), result_type)
        fill = functools.partial(combine_block, operator, left, right, results)
        self.in_steps(len(results), fill, max(1, STEP // width))
        return results
