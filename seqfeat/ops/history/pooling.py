"""This module pools histories of which a row sees only the past, and compares them with a target."""

import functools
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu import distinct
from seqfeat.backends.cpu.block_tree import TreeConfig
from seqfeat.backends.devices import Workload
from seqfeat.backends.reduction import PIECE, Pooler
from seqfeat.data.arrays import Array, leaf_type
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Values
from seqfeat.errors import UsageError
from seqfeat.inputs.bound import BoundColumn
from seqfeat.ops.cvm import CvmEdit
from seqfeat.ops.feature import MemoryEstimate, StartedFeature
from seqfeat.ops.history.columns import HistoryColumn
from seqfeat.ops.history.entries import EntryOptions
from seqfeat.ops.history.events import Events
from seqfeat.ops.history.reducers import WindowReducer, is_indexed_by, tree_reducers
from seqfeat.ops.history.selection import Chosen, Selection, Started
from seqfeat.ops.lookup import SharedTable, unknown_id_error
from seqfeat.ops.pool import results_of
from seqfeat.ops.rounding import RoundingWatch
from seqfeat.ops.scope import Scope
from seqfeat.options.pool import COSINE_REDUCERS, PoolOptions

_BYTES_PER_MATCH = 32  # an entry's id, position, weight and time, in the order of the ids


class HistoryPool(Selection):
    """This is the `pool` operation for times, events, and the reducers that give no vector."""

    def __init__(
        self, options: PoolOptions, scope: Scope, table: SharedTable | None, events: Events | None
    ) -> None:
        super().__init__(options, scope, table, events)
        self._options, columns, widths = options, self._source.columns, self._source.widths
        for column, width in zip(columns, widths, strict=True):
            if "distinct" in options.reduce and not table and (width or 1) > 1:
                raise UsageError(
                    f"--reduce distinct counts ids or numbers, and {column.name!r} holds vectors."
                )
        self._dtypes = [options.result_type(self._is_float64(column)) for column in columns]
        self._watches = [
            RoundingWatch.of_table(table.info, options.dtype)
            if table
            else each.values and RoundingWatch.of([each.values], options.dtype)
            for each in columns
        ]
        self.results = [
            result
            for column, width, dtype in zip(columns, widths, self._dtypes, strict=True)
            for result in results_of(options, column.name, width, dtype, len(columns), table)
        ]

    def memory(self) -> list[MemoryEstimate]:
        """Estimate the memory of the events, and of the indexes that make long histories quick."""
        options, size = self._options, 0.0
        numbers = TreeConfig(("sum",), 1, weight_type=options.weights, decayed=bool(options.half_life))
        for width in self._source.widths if is_indexed_by(options) and not self._table_clock else ():
            planes = TreeConfig.planes_for(tree_reducers(options, width or 1))
            size += numbers._replace(planes=planes, width=width or 1).bytes_per_entry * bool(planes)
            size += (
                numbers.bytes_per_entry
                * numbers.has_header
                * len({"weight_sum", "matches"} & set(options.reduce))
            )
            size += _BYTES_PER_MATCH * ("matches" in options.reduce)
        size += distinct.BYTES_PER_ENTRY * ("distinct" in options.reduce) * len(self._source.widths)
        indexes = MemoryEstimate(
            f"the index for {self.result_names[0]!r}", int(size * self._source.shared_entries)
        )
        return [*super().memory(), *[indexes] * bool(indexes.on_host)]

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        """Estimate the work. What an index on the host answers gives a GPU nothing to do."""
        options, width = self._options, self._source.widths[0] or 1
        pooled = float(bool(options.vector_reducers))
        if is_indexed_by(options) and not self._table_clock:
            pooled *= (width > 1) * min(1, PIECE / (options.last or 1))
        passes = pooled + 2 * any(name in COSINE_REDUCERS for name in options.reduce)
        return Workload(
            self._count_entries(count, self._source.columns) * passes * len(options.endings) * width
        )

    def start(self, backend: Backend) -> StartedFeature:
        options = self._options
        rules = (
            bool(options.half_life),
            "distinct" in options.reduce,
            None if self._table else CvmEdit.of(options),
        )
        on = self._start(
            backend, [EntryOptions(None, None, options.unknown, dtype, *rules) for dtype in self._dtypes]
        )
        pooler = on.table.pooler.by_row() if on.table else backend.pooler(None)
        return StartedFeature(functools.partial(self._compute, on, pooler))

    def _is_float64(self, column: HistoryColumn) -> bool:
        if self._table:
            return self._table.info.is_float64
        return bool(column.values and pa.types.is_float64(leaf_type(column.values.type)))

    def _compute(self, on: Started, pooler: Pooler, batch: Batch) -> list[Values]:
        """Return a batch's results by column, then by reducer, and then by window."""
        results: list[Values] = []
        counts, moments = np.zeros_like(self.counts.totals), self._moments(batch)
        windows, last_timeline = [], None
        for index, (timeline, entries) in enumerate(on.histories(batch)):
            if timeline is not last_timeline:
                windows, last_timeline = self._windows(timeline, moments), timeline
            pieces = []
            for chosen in self._choose(on, index, entries, timeline, windows, moments, batch):
                counts[index] += self._count(self._source.columns[index], chosen)
                pieces.append(self._reduce(on, pooler, index, chosen))
            results += (
                pieces[0] if len(pieces) == 1 else (np.concatenate(own) for own in zip(*pieces, strict=True))
            )
        self.counts.add(batch, counts)
        return results

    def _count(self, column: HistoryColumn, chosen: Chosen) -> list[int]:
        """Count the ids, the unknown ids and the empty rows, or raise if an id may not be unknown."""
        entries, ranges = chosen.entries, chosen.windows[self._widest]
        unknown, (starts, ends) = entries.count_unknown(*ranges), entries.pooled(*ranges)
        if self._table and self._options.unknown == "error" and unknown.any():
            row = int((unknown > 0).argmax())
            id_ = entries.first_unknown(ranges[0][row])
            raise unknown_id_error(chosen.rows.start + row, id_, self._table.info.name, column.name)
        skipped = 0 if self._options.unknown == "zero" else unknown.sum()
        return [(ends - starts).sum() + skipped, unknown.sum(), (ends == starts).sum()]

    def _reduce(self, on: Started, pooler: Pooler, index: int, chosen: Chosen) -> list[Array]:
        """Return the results of the column at `index`, by reducer and then by window."""
        options, width, by_window = self._options, self._source.widths[index] or 1, []
        for ranges in chosen.windows:
            reducer = WindowReducer(options, on, pooler, self._clock, chosen, ranges, width)
            by_window.append(results := reducer.results(self._dtypes[index]))
            if watch := self._watches[index]:
                largest = chosen.entries.once("largest", functools.partial(_largest, chosen.entries.vectors))
                exact = functools.partial(_in_float64, reducer, options.vector_reducers)
                watch.check([largest], (results[name] for name in options.vector_reducers), exact)
        return [own[name] for name in [*options.reduce, *["count"] * options.count] for own in by_window]


def _largest(numbers: Array | None) -> Array:
    if numbers is None:
        return np.zeros(0)
    return np.array([max(numbers.max(initial=0), -numbers.min(initial=0))])


def _in_float64(reducer: WindowReducer, names: tuple[str, ...]) -> list[Array]:
    return list(map(reducer.vectors("float64").__getitem__, names))
