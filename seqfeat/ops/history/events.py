"""This module sorts a log of events by key and time, so that a row's history is only a range of it."""

import copy
import functools
import math
from collections.abc import Callable, Hashable
from itertools import chain
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import stable_order
from seqfeat.context import thread_count, thread_pool, warn
from seqfeat.data.arrays import Array, is_list, is_number, leaf_type
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Ragged
from seqfeat.errors import DataError, RowError, UsageError
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import AnyColumn, ArrowValues, IdColumn, NumberColumn, load_columns
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, MemoryEstimate
from seqfeat.ops.history.codes import KeyCodes
from seqfeat.ops.history.columns import (
    AnyOptions,
    HistoryColumn,
    comparable_ids,
    find_single,
    history_columns,
    ids_on_host,
    require_single,
)
from seqfeat.ops.history.entries import Entries, EntryOptions, Ordered, RawEntries
from seqfeat.ops.history.sources import Histories, Source, Timeline, prepared
from seqfeat.ops.history.times import Times
from seqfeat.ops.pool import find_weights
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import IDS_NEED_TABLE
from seqfeat.options.pool import PoolOptions

Kept = TypeVar("Kept")
_BYTES_PER_SORTED_EVENT = 40  # its key, its time, its place, and room to sort them


class _Columns(NamedTuple):
    """These are the events' columns that are pooled or listed, in each needed form, and any weights."""

    ids: list[IdColumn | None]
    values: list[NumberColumn | None]
    own: list[ArrowValues | None]
    weights: NumberColumn | None

    @property
    def all(self) -> list[AnyColumn]:
        return [column for column in (*self.ids, *self.values, *self.own, self.weights) if column]


class Events:
    """This holds a dataset of events and what has been made of it, for features and calls to share."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self._made: dict[Hashable, Any] = {}

    def once(self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        """Return what `make` returned the first time that `key` was asked for."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]  # type: ignore[no-any-return]


class SortedEvents:
    """This is the order of the events that have a key and a time, by key and then by time."""

    def __init__(self, dataset: Dataset, key: BoundColumn, time: BoundColumn) -> None:
        host = CpuBackend(thread_count())  # also for a GPU, because this is done by the time CUDA has started
        keys, times = (IdColumn(dataset, _reader(column), if_null=None) for column in (key, time))
        load_columns(dataset, [keys, times])
        codes, ticks, order = KeyCodes(keys.ids(), host), times.ids(), None
        assert isinstance(ticks, np.ndarray)
        if nulls := [*keys.nulls, *times.nulls]:
            is_complete = np.ones(len(ticks), np.bool_)
            is_complete[np.concatenate(nulls)] = False
            order = np.flatnonzero(is_complete)
        del keys
        if not is_rising(host, ticks if order is None else host.take(ticks, order)):
            order = stable_order(host, ticks, order)
        # The last group is empty, and serves the keys that have no events.
        order, self.offsets, _ = host.group_by(codes.of_keys, codes.count + 1, order)
        codes.of_keys = np.zeros(0, np.int64)
        self.order, self.times, self._codes = order, host.take(ticks, order), codes

    def timeline(self, keys: Ragged[Any]) -> Timeline:
        codes = self._codes.find(keys)
        return Timeline(self.times, self.offsets[codes], self.offsets[codes + 1])


class EventHistories(Source):
    """These histories are the events that have the same key as the row."""

    def __init__(self, options: AnyOptions, scope: Scope, events: Events, table: TableInfo | None) -> None:
        self.events, self.files = events, events.dataset.files
        self._dataset = events.dataset
        log = Scope(events.dataset, called="the events")
        names, flag = options.event_by or options.by, "--event-by" if options.event_by else "--by"
        pairs = []
        for name, event_name in zip(options.by, names, strict=True):
            row_key, key = find_single(scope, name, "--by"), find_single(log, event_name, flag, "--event-by")
            pairs.append(comparable_ids([(row_key, scope), (key, log)], "--by"))
        row_key, key = (_compound([columns[side] for columns, _ in pairs]) for side in (0, 1))
        flag = "--time" if options.event_time is None else "--event-time"
        self.times = Times(
            log.find_one(options.event_time or options.time or "", flag, "--event-time"), log, options
        )
        time, self.key, self.inputs = self.times.column, key, [ids_on_host(row_key)]
        self.sort_key = (
            names,
            tuple(are_text for _, are_text in pairs),
            time.name,
            self.times.ticks,
            options.time_format,
        )
        self.columns = history_columns(log, scope, options, table)
        pool = options if isinstance(options, PoolOptions) else None
        self._weights = find_weights(pool, log) if pool else None
        for each in filter(None, [self._weights, *(column.ids for column in self.columns)]):
            require_single(each.column, log)
        self.widths = [
            table.width if table else self._width(column, pool.dim if pool else None, log)
            for column in self.columns
        ]
        read = [(each.ids and each.ids.column, each.values, each.own) for each in self.columns]
        types = tuple(each and each.type for own in read for each in own)
        self.types = [
            key.type,
            *(each for each in types if each is not None),
            *([self._weights.column.type] if self._weights else []),
        ]
        self._identity = (self.sort_key, options.column, pool and pool.weights, types, table)

    def over(self, events: Events) -> Self:
        """Return the same histories in some of the events, such as a partition of them."""
        _ = self._unfilled  # whose widths all the events decide
        twin = copy.copy(self)
        twin.events, twin._dataset = events, events.dataset
        return twin

    @property
    def read_columns(self) -> list[AnyColumn]:
        """Return the columns that are read from the events, beside their key and time. None is filled."""
        return self._unfilled.all

    def warn_if_empty(self) -> None:
        if not self._dataset.count():
            left = " that meet the conditions" if self._dataset.is_filtered else ""
            warn(f"{self._dataset.name} has no events{left}.")

    def load(self) -> None:
        """Sort the events, and meanwhile load their other columns."""
        with thread_pool(1) as beside:
            loading = None if self._prepared else beside.submit(lambda: self._loaded)
            self._sorted()
        if loading:
            loading.result()
            _ = self._raw

    def memory(self) -> list[MemoryEstimate]:
        """Estimate the events' memory. Each column is held as it was read, and again in order of time."""
        dataset, numbers = self._dataset, int(self._weights is not None)
        for column, width in zip(self.columns, self.widths, strict=True):
            numbers += bool(column.ids) + ((width or 1) if column.values else 0)
            if column.own:
                stored = chain.from_iterable(dataset.spans([column.own.stored]))
                numbers += math.ceil(sum(span.size for span in stored) / 8 / max(1, dataset.count()))
        on_host = dataset.held_bytes + dataset.count() * (_BYTES_PER_SORTED_EVENT + 8 * numbers)
        on_device = dataset.count() * 8 * numbers
        return [MemoryEstimate(f"the events of {dataset.name}", on_host, on_device, dataset.held_bytes)]

    def sample_times(self) -> Array:
        times = self._sorted().times
        return times[:: 1 + len(times) // 1000]

    def start(self, backend: Backend, options: list[EntryOptions], counts: Counts) -> Histories:
        """Prepare the entries on the device, unless a feature with the same columns has done so."""
        log, backend = self._sorted(), backend.alone
        if (key := (*options, backend.device)) not in self._prepared:
            self._prepared[key] = [
                prepared(raw, log.order, log.times, own, backend, CpuBackend(thread_count()), log.offsets)
                for raw, own in zip(self._raw, options, strict=True)
            ]
            del self._raw
        if skipped := self._dataset.count() - len(log.order):  # a partition has none
            counts.skipped[0] = skipped
        return functools.partial(self._histories, self._prepared[key])

    def leave_device(self) -> None:
        self._prepared.clear()

    def timeline(self, batch: Batch) -> Timeline:
        return self._sorted().timeline(self.inputs[0].read(batch))

    @property
    def shared_entries(self) -> int:
        return self._dataset.count()

    def _sorted(self) -> SortedEvents:
        assert self.times
        time = self.times.column
        return self.events.once(self.sort_key, lambda: SortedEvents(self._dataset, self.key, time))

    @property
    def _prepared(self) -> dict[Hashable, list[Entries | Ordered]]:
        """Return the entries that are ready on each device."""
        return self.events.once(self._identity, dict)

    def _histories(
        self, entries: list[Entries | Ordered], batch: Batch
    ) -> list[tuple[Timeline, Entries | Ordered]]:
        timeline = self.timeline(batch)
        return [(timeline, each) for each in entries]

    def _width(self, column: HistoryColumn, dim: int | None, scope: Scope) -> int | None:
        """Return the width of a column's vectors, or None if it has none. Raise if they cannot be pooled."""
        if not column.values:
            return None
        if not is_number(leaf_type(column.values.type)):
            place = scope.place_of(column.values)
            raise DataError(f"{place} is {column.values.type}, which cannot be pooled.{IDS_NEED_TABLE}")
        width = self._numbers(column.values).matrix.shape[1] if is_list(column.values.type) else None
        if width == 0:
            raise DataError(f"{scope.place_of(column.values)} holds empty lists, not vectors.")
        if dim not in (None, width):
            raise UsageError(f"--dim is {dim}, but an event's {column.name!r} has the width {width or 1}.")
        return width

    def _numbers(self, column: BoundColumn) -> NumberColumn:
        return NumberColumn(self._dataset, _reader(column), if_null=None, width_if_empty=1)

    @functools.cached_property
    def _raw(self) -> list[RawEntries]:
        ids, values, own, weights = self._loaded
        del self._loaded
        return [
            self._as_raw(own_ids, numbers, weights)._replace(own=listed.array() if listed else None)
            for own_ids, numbers, listed in zip(ids, values, own, strict=True)
        ]

    @functools.cached_property
    def _loaded(self) -> _Columns:
        """Load the columns in one pass."""
        ids, values, own, weights = self._unfilled
        columns = _Columns(_copies(ids), _copies(values), _copies(own), copy.copy(weights))
        load_columns(self._dataset, columns.all)
        return columns

    @functools.cached_property
    def _unfilled(self) -> _Columns:
        readers = [column.ids and _reader(column.ids.column) for column in self.columns]
        return _Columns(
            [IdColumn(self._dataset, reader, if_null=None) if reader else None for reader in readers],
            [self._numbers(column.values) if column.values else None for column in self.columns],
            [ArrowValues(_reader(column.own)) if column.own else None for column in self.columns],
            self._numbers(self._weights.column) if self._weights else None,
        )

    def _as_raw(
        self, ids: IdColumn | None, values: NumberColumn | None, weights: NumberColumn | None
    ) -> RawEntries:
        """Return one loaded column's entries, or raise if an event that is pooled has a null weight."""
        is_null = None
        if nulls := [positions for column in (ids, values) if column for positions in column.nulls]:
            is_null = np.zeros(self._dataset.count(), np.bool_)
            is_null[np.concatenate(nulls)] = True
        if weights and weights.nulls:
            missing = np.intersect1d(np.concatenate(weights.nulls), self._sorted().order)
            if len(missing := missing if is_null is None else missing[~is_null[missing]]):
                remedy = f"--event-where '{weights.reader.name} is not null' would leave such events out."
                cause = f"a weight is null. {remedy}"
                raise RowError(0, cause, weights.reader.name).located(*self._dataset.locate(int(missing[0])))
        vectors, factors = (_floats(each.matrix) if each else None for each in (values, weights))
        factors = None if factors is None else factors.reshape(-1)
        return RawEntries(ids.ids() if ids else None, vectors, is_null, factors)


def _copies(columns: list[Kept]) -> list[Kept]:
    return list(map(copy.copy, columns))


def _floats(values: Array) -> Array:
    return values if values.dtype.kind == "f" else values.astype(np.float64)


def _reader(column: BoundColumn) -> ColumnReader:
    assert column.reader
    return column.reader


def _compound(parts: list[BoundColumn]) -> BoundColumn:
    """Join the columns of a key into one."""
    *leading, last = parts
    return last.after([_reader(column) for column in leading])


def is_rising(host: CpuBackend, values: Array) -> bool:
    """Return whether no value is below the one before it."""
    falls: list[bool] = []
    before, after = values[:-1], values[1:]
    host.in_steps(len(after), lambda step: falls.append(bool((after[step] < before[step]).any())))
    return not any(falls)
