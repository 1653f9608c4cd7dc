"""This back end serves a GPU that is too small for the job: arrays stay on the host, and visit it in steps.

The same kernels add the same numbers in the same order, so no bit of a result changes.
"""

import contextlib
import copy
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from seqfeat.backends.base import Gpu
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.reduction import (
    TOTALS,
    Compared,
    Found,
    Operand,
    Pooled,
    Pooler,
    Reduction,
    Segments,
    combined_width,
    result_names,
)
from seqfeat.data.arrays import Array, Positions, allocate, contiguous, offsets_of, runs
from seqfeat.data.ragged import compact
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import GpuMemoryError

_ALIGNED_COLUMNS = 4  # keeps the kernels' loads wide
_ALL = slice(None)
STEPS_AT_ONCE = 4
STEPS_IN_BUDGET = 32  # so that those in flight, with their margins, take under half of it
MAX_STEP_BYTES = 32 << 20


class TransferBudget:
    """This limits how large a step is, and how many steps are on the GPU at once."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.semaphore = gpu, threading.Semaphore(STEPS_AT_ONCE)
        self._bytes = min(MAX_STEP_BYTES, gpu.budget // STEPS_IN_BUDGET)

    def spare_bytes(self) -> int:
        """Return how many bytes may stay on the GPU beside the steps."""
        return self.gpu.free_bytes() - self._bytes * STEPS_IN_BUDGET // 2

    def run(self, work: Callable[[int], None]) -> None:
        """Call `work` with the bytes of a step, and again with smaller steps if GPU memory runs out."""
        for smaller in (1, 4):
            with contextlib.suppress(GpuMemoryError):
                return work(max(1, self._bytes // smaller))
            self.gpu.free_memory()
        return work(max(1, self._bytes // 16))


class OffloadBackend(CpuBackend):
    """This back end pools and combines on the GPU, and does everything else on the host."""

    def __init__(self, budget: TransferBudget, all_threads: int, is_alone: bool = False) -> None:
        super().__init__(all_threads if is_alone else 1, all_threads)
        self._budget, self._gpu, self._is_alone = budget, budget.gpu, is_alone
        self.device, self.model = budget.gpu.device, budget.gpu.model

    @property
    def alone(self) -> "OffloadBackend":
        return OffloadBackend(self._budget, self._all_threads, is_alone=True)

    def active(self) -> AbstractContextManager[object]:
        return self._gpu.active()

    def pooler(self, table: EmbeddingTable | None) -> Pooler:
        return OffloadPooler(self._budget, super().pooler(table), table, self._is_alone)

    def combine(self, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
        """Combine on the GPU, a few rows at a time."""
        results = allocate((left.length, combined_width(operator, left)), result_type)

        def fill(step: int) -> None:
            rows = max(1, step // (8 + 3 * 8 * left.values.shape[1]))
            for some in (slice(start, start + rows) for start in range(0, len(results), rows)):
                with self._budget.semaphore:
                    operands = _taken(left, some), _taken(right, some)
                    results[some] = self._gpu.to_host(self._gpu.combine(operator, *operands, result_type))

        self._budget.run(fill)
        return results


def _taken(operand: Operand, some: slice) -> Operand:
    """Return some rows of an operand, with no values but those that the rows read."""
    if operand.rows is None:
        return Operand(operand.values[some])
    rows = operand.rows[some]
    is_read = rows >= 0
    return Operand(operand.values[rows[is_read]], np.where(is_read, np.cumsum(is_read) - 1, -1))


class OffloadPooler:
    """This pooler sends the GPU the whole table, some of its columns, or the rows that a step reads."""

    def __init__(
        self, budget: TransferBudget, finder: Pooler, table: EmbeddingTable | None, is_alone: bool
    ) -> None:
        """Send the whole table if it fits. A pooler that `is_alone` may fill the GPU for a call."""
        self._budget, self._table, self._is_alone = budget, table, is_alone
        self._finder = finder
        self._whole: Pooler | None = None
        if table and table.values.nbytes <= budget.spare_bytes():
            with contextlib.suppress(GpuMemoryError):
                self._whole = self._on_gpu(table.values)

    def rows(self, ids: Array) -> Positions:
        return self._finder.rows(ids)

    rows_on_device = rows

    def by_row(self) -> "OffloadPooler":
        twin = copy.copy(self)
        twin._finder = self._finder.by_row()
        return twin

    def pool(self, reduction: Reduction, slots: Sequence[Segments]) -> Pooled:
        """Pool in steps, and in slices of columns if that sends less."""
        stride = self._table.width if self._table else slots[0].entries.shape[1]
        shape, width = (len(slots), len(slots[0].starts)), stride - reduction.first_column
        results = {
            name: allocate((*shape, width), reduction.result_type)
            for name in result_names(reduction.reducers, slots[0].blend)
        }
        pooled = Pooled(results, allocate(shape, np.int64), allocate(shape, np.int64))

        def fill(step: int) -> None:
            if (
                self._whole
                or not self._table
                or self._table.quantized
                or reduction.cvm
                or reduction.first_column
            ):
                self._fill(pooled, reduction, slots, step, self._whole, _ALL)
                return
            of_every_row = self._columns_of_every_row(slots)
            columns = of_every_row or self._columns_of_longest(slots)
            for some in (slice(first, first + columns) for first in range(0, width, columns)):
                values = self._table.values[:, some]
                pooler = self._on_gpu(values) if of_every_row else None
                self._fill(pooled, reduction, slots, step, pooler, some)
                del pooler  # so that the GPU has room for the next slice

        self._budget.run(fill)
        return pooled

    def compare(self, slot: Segments, targets: Positions, bins: int = 0) -> Compared:
        results = allocate((TOTALS + bins, len(targets)), np.float64)

        def compare(pooler: Pooler, own: Segments, own_targets: Positions, some: slice) -> None:
            results[:, some] = np.vstack(pooler.compare(own, own_targets, bins))

        self._compare_in_steps(slot, targets, 8 * bins, compare)
        return Compared.of(results)

    def top(self, slot: Segments, targets: Positions, offsets: Positions) -> Found:
        found = Found(allocate((int(offsets[-1]),), np.int64), allocate((int(offsets[-1]),), np.float64))

        def search(pooler: Pooler, own: Segments, own_targets: Positions, some: slice) -> None:
            bounds = offsets[some.start : some.stop + 1]
            for into, values in zip(found, pooler.top(own, own_targets, bounds - bounds[0]), strict=True):
                into[bounds[0] : bounds[-1]] = values

        self._compare_in_steps(slot, targets, 32 * np.diff(offsets), search)
        return found

    def _compare_in_steps(
        self,
        slot: Segments,
        targets: Positions,
        result_bytes: Positions | int,
        work: Callable[[Pooler, Segments, Positions, slice], None],
    ) -> None:
        """Call `work` for some segments at a time, with a pooler on the GPU that has their rows."""

        def fill(step: int) -> None:
            sizes = (slot.ends - slot.starts + 2) * self._entry_bytes(slot, self._whole, _ALL) + result_bytes
            for some in runs(sizes, step):
                with self._budget.semaphore:
                    own, own_targets = _compacted(slot, some, _ALL), targets[some]
                    if self._whole or not self._table:
                        work(self._whole or self._budget.gpu.pooler(None), own, own_targets, some)
                        continue
                    pooler, rows = self._gathered(np.concatenate([own_targets, own.entries]), _ALL)
                    own_targets, entries = np.split(rows, [len(own_targets)])
                    work(pooler, replace(own, entries=entries), own_targets, some)
                    del pooler  # so that the GPU has room for the next step

        self._budget.run(fill)

    def _columns_of_every_row(self, slots: Sequence[Segments]) -> int:
        """Return how many columns of the whole table to send at a time, or 0 if that does not pay."""
        assert self._table
        values = self._table.values
        if not self._is_alone or sum(int((slot.ends - slot.starts).sum()) for slot in slots) <= len(values):
            return 0
        self._budget.gpu.free_memory()
        return _aligned(max(0, self._budget.spare_bytes()) // max(1, values[:, 0].nbytes))

    def _columns_of_longest(self, slots: Sequence[Segments]) -> int:
        """Return how many columns fit on the GPU, for the rows that the longest segment reads."""
        assert self._table
        longest = max(int((slot.ends - slot.starts).max(initial=1)) for slot in slots)
        column_bytes = max(1, min(longest, len(self._table.values))) * self._table.values.itemsize
        return max(1, _aligned(self._budget.gpu.budget // 4 // column_bytes))

    def _fill(
        self,
        into: Pooled,
        reduction: Reduction,
        slots: Sequence[Segments],
        step: int,
        pooler: Pooler | None,
        columns: slice,
    ) -> None:
        """Pool some columns a step at a time. `pooler`, if given, has those columns of every row."""
        width = into.results[reduction.reducers[0]][..., columns].shape[-1]
        for index, slot in enumerate(slots):
            entry_bytes = self._entry_bytes(slot, pooler, columns) + width * len(reduction.reducers) // 4
            row_bytes = 64 + 8 * width * (
                len(reduction.reducers) + (slot.carried is not None) + 3 * bool(slot.blend)
            )
            for some in runs((slot.ends - slot.starts).astype(np.int64) * entry_bytes + row_bytes, step):
                with self._budget.semaphore:
                    own = _compacted(slot, some, columns)
                    counts, unknown, *results = self._pool(reduction, own, pooler, columns)
                into.counts[index, some], into.unknown[index, some] = counts[0], unknown[0]
                for name, values in zip(into.results, results, strict=True):
                    into.results[name][index, some, columns] = values[0]

    def _pool(
        self, reduction: Reduction, slot: Segments, pooler: Pooler | None, columns: slice
    ) -> list[Array]:
        """Pool one step on the GPU, and download its counts, its unknown ids and each reducer's result."""
        if self._table:
            rows = self.rows(slot.entries)
            pooler, rows = (pooler, rows) if pooler else self._gathered(rows, columns)
            slot = replace(slot, entries=rows)
        pooled = (pooler or self._budget.gpu.pooler(None)).pool(reduction, [slot])
        results = [pooled.results[name] for name in result_names(reduction.reducers, slot.blend)]
        return self._budget.gpu.download([pooled.counts, pooled.unknown, *results])

    def _entry_bytes(self, slot: Segments, pooler: Pooler | None, columns: slice) -> int:
        vector = self._table.values[:1].nbytes if self._table and not pooler else 0
        weights = 0 if slot.weights is None else 8 * _columns_of(slot.weights[:1], columns).size
        return slot.entries[:1].nbytes + vector + weights + 8 * (slot.decay is not None)

    def _gathered(self, rows: Positions, columns: slice) -> tuple[Pooler, Positions]:
        """Send a table of only some rows, and return their places in it. Negative ones stay as they are."""
        assert self._table
        distinct, places = np.unique(rows, return_inverse=True)
        negatives = int(np.searchsorted(distinct, 0))
        values = self._table.values[distinct[negatives:], columns]
        return self._on_gpu(values), np.where(rows < 0, rows, places - negatives)

    def _on_gpu(self, values: Array) -> Pooler:
        assert self._table
        return self._budget.gpu.pooler(replace(self._table.by_row, values=contiguous(values)))


def _aligned(columns: int) -> int:
    return columns if columns < _ALIGNED_COLUMNS else columns - columns % _ALIGNED_COLUMNS


def _columns_of(weights: Array, columns: slice) -> Array:
    return weights[:, columns] if weights.ndim == 2 else weights


def _compacted(slot: Segments, rows: slice, columns: slice) -> Segments:
    """Return some segments, with no entries but their own."""
    own = slot.rows(rows)
    places: slice | Positions = slice(int(own.starts[0]), int(own.ends[-1]))
    if np.array_equal(own.starts[1:], own.ends[:-1]):
        offsets = offsets_of(own.ends - own.starts)
    else:
        offsets, places = compact(own.starts, own.ends)
    return Segments(
        offsets[:-1],
        offsets[1:],
        slot.entries[places],
        weights=None if slot.weights is None else _columns_of(slot.weights[places], columns),
        carried=None if slot.carried is None else slot.carried[rows, columns],
        decay=own.decay and own.decay._replace(times=own.decay.times[places]),
        blend=slot.blend and slot.blend.map(lambda values: values[rows, columns]),
    )
