"""Histories that come from a log of events."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.context import thread_count
from seqfeat.data.arrays import Array, is_list, is_number, leaf_type
from seqfeat.data.batch import Batch
from seqfeat.errors import DataError, RowError, UsageError
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import IdColumn, NumberColumn, load_columns
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, MemoryEstimate
from seqfeat.ops.history.columns import HistoryColumn, comparable, ids_on_host, read_of, single, times_of
from seqfeat.ops.history.entries import Cells, Entries, EntryOptions
from seqfeat.ops.history.log import EventLog
from seqfeat.ops.history.source import Histories, Source, Timeline
from seqfeat.ops.pool import find_weights
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import IDS_NEED_TABLE
from seqfeat.options.pool import PoolOptions

Kept = TypeVar("Kept")
_BYTES_PER_SORTED_EVENT = 40  # its key, its time, its place, and room to sort them


class Events:
    """A file of events, and what has been made of it. Features and calls share these."""

    def __init__(self, rows: Dataset) -> None:
        self.dataset = rows
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]


class EventHistories(Source):
    def __init__(self, options: PoolOptions, rows: Scope, events: Events, table: TableInfo | None) -> None:
        self._events, scope = events, Scope(events.dataset, called="the events")
        self.files = events.dataset.files
        own_names, flag = options.event_by or options.by, "--event-by" if options.event_by else "--by"
        pairs = [
            comparable(
                [
                    (single(rows.find_one(name, "--by"), rows), rows),
                    (single(scope.find_one(own, flag, "--event-by"), scope), scope),
                ],
                "--by",
            )
            for name, own in zip(options.by, own_names, strict=True)
        ]
        row_key, key = (_compound([columns[side] for columns, _ in pairs]) for side in (0, 1))
        flag = "--time" if options.event_time is None else "--event-time"
        self.times = times_of(
            scope.find_one(options.event_time or options.time or "", flag, "--event-time"), scope
        )
        time, self.inputs = self.times.column, [ids_on_host(row_key)]
        log_key = (own_names, tuple(are_text for _, are_text in pairs), time.name)
        self._log = events.once(log_key, lambda: EventLog(events.dataset, _view(key), _view(time)))

        self.columns = [
            read_of(each, scope, rows, options, table) for each in scope.find(options.column, "--column")
        ]
        self._weights = find_weights(options, scope)
        for column in filter(None, [self._weights, *(read.ids for read in self.columns)]):
            single(column.column, scope)
        self.widths = [table.width if table else self._width(read, options, scope) for read in self.columns]
        types = tuple(read.ids and read.ids.column.type for read in self.columns)
        identity = (
            log_key,
            options.column,
            options.weights,
            bool(options.vector_reducers),
            types,
            table,
        )
        self._prepared: dict[Hashable, list[Entries]] = events.once(identity, dict)  # on each device

    def load(self) -> None:
        _ = self._log.sorted
        if not self._prepared:
            _ = self._cells

    def memory(self) -> list[MemoryEstimate]:
        """Each column is held as it was read, and again in order of time."""
        rows, numbers = self._events.dataset, int(self._weights is not None)
        for read, width in zip(self.columns, self.widths, strict=True):
            numbers += bool(read.ids) + ((width or 1) if read.values else 0)
        name = f"the events of {rows.name}"
        on_host = rows.held_bytes + rows.count() * (_BYTES_PER_SORTED_EVENT + 8 * numbers)
        return [MemoryEstimate(name, on_host, rows.count() * 8 * numbers)]

    def some_times(self) -> Array:
        times = self._log.sorted.times
        return times[:: 1 + len(times) // 1000]

    def start(self, backend: Backend, rules: Sequence[EntryOptions], counts: Counts) -> Histories:
        log, backend = self._log.sorted, backend.alone
        if (key := (*rules, backend.device)) not in self._prepared:
            self._prepared[key] = [
                Entries(cells, log.order, log.times, own, backend, CpuBackend(thread_count()))
                for cells, own in zip(self._cells, rules, strict=True)
            ]
            del self._cells
        counts.skipped[0] = self._events.dataset.count() - len(log.order)
        return functools.partial(self._histories, self._prepared[key])

    def leave_device(self) -> None:
        self._prepared.clear()

    def _histories(self, entries: list[Entries], batch: Batch) -> list[tuple[Timeline, Entries]]:
        timeline = self._log.sorted.timeline(self.inputs[0].read(batch))
        return [(timeline, each) for each in entries]

    def _width(self, read: HistoryColumn, options: PoolOptions, scope: Scope) -> int | None:
        if not read.values:
            return None
        if not is_number(leaf_type(read.values.type)):
            place = scope.place_of(read.values)
            raise DataError(f"{place} is {read.values.type}, which cannot be pooled.{IDS_NEED_TABLE}")
        width = self._numbers(read.values).matrix.shape[1] if is_list(read.values.type) else None
        if options.dim not in (None, width):
            raise UsageError(
                f"--dim is {options.dim}, but an event's {read.name!r} has the width {width or 1}."
            )
        return width

    def _numbers(self, column: BoundColumn) -> NumberColumn:
        return NumberColumn(self._events.dataset, _view(column), if_null=None, width_if_empty=1)

    @functools.cached_property
    def _cells(self) -> list[Cells]:
        rows = self._events.dataset
        ids = [
            IdColumn(rows, _view(read.ids.column), if_null=None) if read.ids else None
            for read in self.columns
        ]
        values = [self._numbers(read.values) if read.values else None for read in self.columns]
        weights = self._numbers(self._weights.column) if self._weights else None
        load_columns(rows, [column for column in (*ids, *values, weights) if column])
        return [self._cells_of(own_ids, own, weights) for own_ids, own in zip(ids, values, strict=True)]

    def _cells_of(
        self, ids: IdColumn | None, values: NumberColumn | None, weights: NumberColumn | None
    ) -> Cells:
        rows, is_null = self._events.dataset, None
        if nulls := [positions for column in (ids, values) if column for positions in column.nulls]:
            is_null = np.zeros(rows.count(), np.bool_)
            is_null[np.concatenate(nulls)] = True
        if weights and weights.nulls:
            missing = np.intersect1d(np.concatenate(weights.nulls), self._log.sorted.order)
            if len(missing := missing if is_null is None else missing[~is_null[missing]]):
                error = RowError(
                    0, "a weight is null. --event-where 'COL is not null' would leave such events out."
                )
                error.column = weights.reader.name
                raise error.located(*rows.locate(int(missing[0])))
        return Cells(
            ids.ids() if ids else None,
            _floats(values.matrix) if values else None,
            is_null,
            _floats(weights.matrix).reshape(-1) if weights else None,
        )


def _floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _view(column: BoundColumn) -> ColumnReader:
    assert column.reader
    return column.reader


def _compound(parts: list[BoundColumn]) -> BoundColumn:
    *leading, last = parts
    return last.after([_view(column) for column in leading])
