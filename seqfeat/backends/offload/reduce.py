"""Pooling in steps. The card gets the whole table, some of its columns, or the rows that a step reads."""

import contextlib
import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from seqfeat.backends.ids import PADDING
from seqfeat.backends.offload.budget import TransferBudget, runs
from seqfeat.backends.reduction import Compared, Pooled, Pooler, Reduction, Segments
from seqfeat.data.arrays import Array, Positions, allocate, contiguous, offsets_of
from seqfeat.data.ragged import compact
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import GpuMemoryError

_ALIGNED_COLUMNS = 4  # keeps the kernels' loads wide
_ALL = slice(None)


class OffloadPooler:
    def __init__(
        self, steps: TransferBudget, finder: Pooler, table: EmbeddingTable | None, is_alone: bool
    ) -> None:
        """One that `is_alone` on the card may fill it for a call."""
        self._steps, self._table, self._is_alone = steps, table, is_alone
        self._finder = finder
        self._whole: Pooler | None = None
        if table and table.values.nbytes <= steps.spare_bytes():
            with contextlib.suppress(GpuMemoryError):
                self._whole = self._on_gpu(table.values)

    def rows(self, ids: Array) -> Positions:
        return self._finder.rows(ids)

    def by_row(self) -> "OffloadPooler":
        twin = copy.copy(self)
        twin._finder = self._finder.by_row()
        return twin

    def pool(self, reduction: Reduction, slots: Sequence[Segments]) -> Pooled:
        stride = self._table.width if self._table else slots[0].entries.shape[1]
        shape, width = (len(slots), len(slots[0].starts)), stride - reduction.first_column
        results = {name: allocate((*shape, width), reduction.result_type) for name in reduction.reducers}
        pooled = Pooled(results, allocate(shape, np.int64), allocate(shape, np.int64))

        def fill(step: int) -> None:
            if self._whole or not self._table or reduction.cvm or reduction.first_column:
                self._fill(pooled, reduction, slots, step, self._whole, _ALL)
                return
            of_every_row = self._columns_of_every_row(slots)
            columns = of_every_row or self._columns_of_longest(slots)
            for some in (slice(first, first + columns) for first in range(0, width, columns)):
                values = self._table.values[:, some]
                self._fill(
                    pooled, reduction, slots, step, self._on_gpu(values) if of_every_row else None, some
                )

        self._steps.run(fill)
        return pooled

    def compare(self, slot: Segments, targets: Positions) -> Compared:
        results = allocate((len(Compared._fields), len(targets)), np.float64)

        def fill(step: int) -> None:
            sizes = (slot.ends - slot.starts + 2) * self._entry_bytes(slot, self._whole, _ALL)
            for some in runs(sizes, step):
                with self._steps.turn:
                    results[:, some] = self._compare(_compacted(slot, some, _ALL), targets[some])

        self._steps.run(fill)
        return Compared(*results)

    def _compare(self, slot: Segments, targets: Positions) -> Compared:
        if self._whole or not self._table:
            return (self._whole or self._steps.gpu.pooler(None)).compare(slot, targets)
        pooler, rows = self._gathered(np.concatenate([targets, slot.entries]), _ALL)
        return pooler.compare(replace(slot, entries=rows[len(targets) :]), rows[: len(targets)])

    def _columns_of_every_row(self, slots: Sequence[Segments]) -> int:
        """0 unless the table goes in slices, which pays where a call reads each row several times."""
        assert self._table
        values = self._table.values
        if not self._is_alone or sum(int((slot.ends - slot.starts).sum()) for slot in slots) <= len(values):
            return 0
        self._steps.gpu.free_memory()
        return _aligned(max(0, self._steps.spare_bytes()) // max(1, values[:, 0].nbytes))

    def _columns_of_longest(self, slots: Sequence[Segments]) -> int:
        """All of them, unless one segment reads more rows than the card can hold."""
        assert self._table
        longest = max(int((slot.ends - slot.starts).max(initial=1)) for slot in slots)
        column_bytes = max(1, min(longest, len(self._table.values))) * self._table.values.itemsize
        return max(1, _aligned(self._steps.gpu.budget // 4 // column_bytes))

    def _fill(
        self,
        into: Pooled,
        reduction: Reduction,
        slots: Sequence[Segments],
        step: int,
        pooler: Pooler | None,
        columns: slice,
    ) -> None:
        """`pooler` has those columns of every row, if there is one."""
        width = into.results[reduction.reducers[0]][..., columns].shape[-1]
        for index, slot in enumerate(slots):
            entry_bytes = self._entry_bytes(slot, pooler, columns) + width * len(reduction.reducers) // 4
            row_bytes = 64 + 8 * width * (len(reduction.reducers) + (slot.carried is not None))
            for some in runs((slot.ends - slot.starts).astype(np.int64) * entry_bytes + row_bytes, step):
                with self._steps.turn:
                    own = self._pool(reduction, _compacted(slot, some, columns), pooler, columns)
                    counts, unknown, *results = self._steps.gpu.download(
                        [own.counts, own.unknown, *own.results.values()]
                    )
                    names = list(own.results)
                    del own  # so that the GPU has room for the next step
                into.counts[index, some], into.unknown[index, some] = counts[0], unknown[0]
                for name, values in zip(names, results, strict=True):
                    into.results[name][index, some, columns] = values[0]

    def _pool(self, reduction: Reduction, slot: Segments, pooler: Pooler | None, columns: slice) -> Pooled:
        if not self._table:
            return self._steps.gpu.pooler(None).pool(reduction, [slot])
        rows = self.rows(slot.entries)
        if pooler is None:
            pooler, rows = self._gathered(rows, columns)
        return pooler.pool(reduction, [replace(slot, entries=rows)])

    def _entry_bytes(self, slot: Segments, pooler: Pooler | None, columns: slice) -> int:
        vector = self._table.values[:1].nbytes if self._table and not pooler else 0
        weights = 0 if slot.weights is None else 8 * _columns_of(slot.weights[:1], columns).size
        return slot.entries[:1].nbytes + vector + weights + 8 * (slot.decay is not None)

    def _gathered(self, rows: Positions, columns: slice) -> tuple[Pooler, Positions]:
        """A table of only those rows, and their places in it. Negative ones stay as they are."""
        assert self._table
        distinct, places = np.unique(rows, return_inverse=True)
        negatives = int(np.searchsorted(distinct, 0))
        values = self._table.values[distinct[negatives:], columns]
        return self._on_gpu(values), np.where(rows < 0, rows, places - negatives)

    def _on_gpu(self, values: Array) -> Pooler:
        return self._steps.gpu.pooler(EmbeddingTable("a step", contiguous(values), padding_id=PADDING))


def _aligned(columns: int) -> int:
    return columns if columns < _ALIGNED_COLUMNS else columns - columns % _ALIGNED_COLUMNS


def _columns_of(weights: Array, columns: slice) -> Array:
    return weights[:, columns] if weights.ndim == 2 else weights


def _compacted(slot: Segments, rows: slice, columns: slice) -> Segments:
    """Those rows, with no entries but their own."""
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
    )
