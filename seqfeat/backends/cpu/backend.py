"""This back end computes on the CPU, so its arrays never have to move to another memory."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from seqfeat.backends.adding import RowAdder
from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.adding import StripedAdder
from seqfeat.backends.cpu.grouping import counted_groups, suits_counting
from seqfeat.backends.cpu.hashing import hashed
from seqfeat.backends.cpu.key_index import CpuKeyIndex
from seqfeat.backends.cpu.reduce import CpuPooler
from seqfeat.backends.grouping import Groups, extremes
from seqfeat.backends.ids import Hashing
from seqfeat.backends.reduction import (
    LOG_RATIO,
    PRODUCTS,
    Operand,
    Pooled,
    Pooler,
    Tally,
    combined_width,
    work_type,
)
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, Positions, allocate, contiguous
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit.loader import processor

STEP = 1 << 17  # values whose temporaries stay in the cache
_MIN_SORTING_THREADS = 4  # sharing a sort doubles its work


class CpuBackend(Backend):
    """This back end uses up to `threads` threads for a call. Its `alone` twin uses `all_threads`."""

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
        # Threads take turns at the Python between steps, so many threads need long steps to keep busy.
        step = step or max(STEP, min(STEP * (self.threads // 2), count // (4 * self.threads)))
        steps = [slice(start, min(start + step, count)) for start in range(0, count, step)]
        parallel_map(work, steps, self.threads)

    def take(self, values: Array, order: Positions) -> Array:
        """Return `values[order]`, gathered on all threads."""
        taken = allocate((len(order), *values.shape[1:]), values.dtype)
        self.in_steps(len(order), lambda step: values.take(order[step], 0, taken[step], "clip"))
        return taken

    def sort(self, values: Array) -> Array:
        return sort_in_parallel(values, self.threads if len(values) >= self.threads * STEP else 1)

    def group_by(
        self, keys: Array, count: int, order: Positions | None = None, skip_empty: bool = False
    ) -> Groups:
        """Use a counting sort, unless the keys are few or sparse, or some are in no group."""
        size = len(keys if order is None else order)
        if not skip_empty and suits_counting(size, count):
            own = contiguous(keys, np.int64) if order is None else self.take(keys, order)
            if 0 <= (found := extremes(self, own))[0] <= found[1] < count:
                groups = counted_groups(own, count, max(1, min(self.threads, size // STEP)))
                del own
                return groups if order is None else groups._replace(order=self.take(order, groups.order))
        return super().group_by(keys, count, order, skip_empty)

    def row_adder(self, sums: Array) -> RowAdder:
        return StripedAdder(sums, self._all_threads)

    def pooler(self, table: EmbeddingTable | None) -> Pooler:
        return CpuPooler(table, self.threads)

    def tally(self, pooled: Pooled) -> Tally:
        """Sum up the counts with NumPy."""
        counts, unknown = pooled.counts, pooled.unknown.sum(axis=1)
        first = np.full(len(counts), counts.shape[1])
        if unknown.any():
            first = np.where(unknown, (pooled.unknown > 0).argmax(axis=1), first)
        return Tally(counts.sum(axis=1), unknown, (counts == 0).sum(axis=1), first)

    def key_finder(self, table: EmbeddingTable) -> Callable[[Array], Array]:
        return CpuKeyIndex(table).positions

    def hashed(self, ids: Array, hashing: Hashing) -> Array:
        return hashed(ids, hashing)

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        """Combine in blocks that stay in the processor's cache."""
        width = left.values.shape[1]
        results = allocate((left.length, combined_width(operator, left)), result_type)
        fill = functools.partial(
            product_block if operator in PRODUCTS else combine_block, operator, left, right, results
        )
        self.in_steps(len(results), fill, max(1, STEP // width))
        return results


def sort_in_parallel(values: Array, threads: int) -> Array:
    """Sort values: each thread first sorts one run, and then merges one range of values from all the runs."""
    if threads < _MIN_SORTING_THREADS:
        values.sort()
        return values
    runs = np.array_split(values, threads)
    parallel_map(np.ndarray.sort, runs, threads)
    marks = np.sort(np.concatenate([run[:: max(1, len(run) // 256)] for run in runs]))
    splitters = marks[np.arange(1, threads) * len(marks) // threads]
    cuts = np.array([[0, *np.searchsorted(run, splitters), len(run)] for run in runs])
    merged, ranges = allocate(values.shape, values.dtype), list(pairwise(cuts.sum(axis=0)))

    def merge(share: int) -> None:
        pieces = [run[own[share] : own[share + 1]] for run, own in zip(runs, cuts, strict=True)]
        np.concatenate(pieces, out=merged[slice(*ranges[share])]).sort()

    parallel_map(merge, range(threads), threads)
    return merged


def _divide(left: Array, right: Array) -> Array:
    """Divide, rounding integers toward zero."""
    quotient: Array = left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right
    return quotient


_OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "equal": np.equal,
    LOG_RATIO: lambda left, right: np.log1p(left, dtype=np.float64) - np.log1p(right, dtype=np.float64),
    "gate": lambda left, right: np.where(right != 0, left, 0),
}


def combine_block(operator: str, left: Operand, right: Operand, results: Array, rows: slice) -> None:
    """Compute some rows of `left OPERATOR right` into `results`."""
    work = work_type(left.values.dtype.name, right.values.dtype.name, results.dtype.name)
    lefts = _take(left, rows, work)
    with np.errstate(all="ignore"):
        results[rows] = _OPERATORS[operator](lefts, _take(right, rows, work)) if len(right.values) else lefts
        if right.rows is not None:
            unpaired = np.flatnonzero(right.rows[rows] < 0)
            results[rows][unpaired] = lefts[unpaired]


def product_block(operator: str, left: Operand, right: Operand, results: Array, rows: slice) -> None:
    """Compute the dot products or the cosines of some pairs of rows into `results`."""
    if not len(right.values):
        results[rows] = 0
        return
    lefts, rights = np.broadcast_arrays(_take(left, rows, "float64"), _take(right, rows, "float64"))
    with np.errstate(all="ignore"):
        numbers = (lefts * rights).sum(axis=1)
        if operator == "cosine":
            lengths = np.sqrt((lefts * lefts).sum(axis=1)) * np.sqrt((rights * rights).sum(axis=1))
            numbers = np.where(lengths == 0, 0, numbers / lengths)
        results[rows, 0] = numbers if right.rows is None else np.where(right.rows[rows] < 0, 0, numbers)


def _take(operand: Operand, rows: slice, dtype: str) -> Array:
    taken = operand.values[rows] if operand.rows is None else operand.values.take(operand.rows[rows], axis=0)
    return taken.astype(dtype, copy=False)
