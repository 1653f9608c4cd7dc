"""`pool` where a row sees only the past, or is compared with a target."""

import functools
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import first_above
from seqfeat.backends.devices import Workload
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.backends.reduction import Decay, Pooler, Segments
from seqfeat.context import warn
from seqfeat.data.arrays import Array, Positions, first_true, leaf_type
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Values
from seqfeat.inputs.bound import BoundColumn
from seqfeat.ops.feature import Counts, Feature, MemoryEstimate, StartedFeature
from seqfeat.ops.history.clock import Clock
from seqfeat.ops.history.columns import HistoryColumn, ids_on_host, times_of
from seqfeat.ops.history.entries import Entries, EntryOptions
from seqfeat.ops.history.events import EventHistories, Events
from seqfeat.ops.history.source import Histories, Timeline
from seqfeat.ops.history.stored import StoredHistories
from seqfeat.ops.history.warnings import doubts, first_times
from seqfeat.ops.lookup import DeviceTable, SharedTable, shown_id, unknown_id_error
from seqfeat.ops.pool import reduction_of, results_of
from seqfeat.ops.scope import Scope
from seqfeat.options.pool import COSINE_REDUCERS, TARGET_REDUCERS, PoolOptions
from seqfeat.options.time import nanoseconds

# A GPU holds partial sums for every piece of a long history, and many rows may share that history.
_MAX_VALUES_PER_CALL = 1 << 31
_USUAL_HISTORY = 100  # entries, to guess the work by
_Ranges = tuple[Positions, Positions]


class _OnDevice(NamedTuple):
    backend: Backend
    lookup: DeviceTable | None
    pooler: Pooler  # of rows of the table, or of the vectors themselves
    histories: Histories


class HistoryPool(Feature):
    def __init__(
        self, options: PoolOptions, scope: Scope, table: SharedTable | None, events: Events | None
    ) -> None:
        options.check_table(is_given=table is not None)
        self._options, self._table, header = options, table, table.info if table else None
        self._source = source = (
            EventHistories(options, scope, events, header)
            if events
            else StoredHistories(options, scope, header)
        )
        self.files = source.files
        self._times, self._time, self._clock = None, None, None
        if source.times and options.time is not None:
            self._times = times_of(scope.find_one(options.time, "--time"), scope)
            self._time, self._clock = (
                ids_on_host(self._times.column),
                Clock(options, self._times, source.times),
            )
        self.inputs = [*source.inputs, *filter(None, [self._time, *(read.target for read in source.columns)])]
        self._dtypes = [options.result_type(self._is_float64(read)) for read in source.columns]
        self.results = [
            result
            for read, width, dtype in zip(source.columns, source.widths, self._dtypes, strict=True)
            for result in results_of(options, read.name, width, dtype, len(source.columns))
        ]
        names = [read.name for read in source.columns]
        self.counts = Counts(options.op, names, options.has_times, has_targets=options.target is not None)
        lengths = list(map(nanoseconds, options.window)) or [0]
        self._widest = lengths.index(max(lengths))

    def load(self) -> None:
        source = self._source
        source.load()
        if self._times and source.times:
            samples = (first_times(self._times), source.some_times())
            warn(*doubts(self._options, self._times, source.times, samples))

    def memory(self) -> list[MemoryEstimate]:
        return self._source.memory()

    def leave_device(self) -> None:
        self._source.leave_device()

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        options, columns = self._options, self._source.columns
        if options.events and self._time:
            entries = count(self._time.column) * (options.last or _USUAL_HISTORY) * len(columns)
        else:
            entries = sum(
                count(read.ids.column if read.ids else read.values or read.column) for read in columns
            )
        passes = bool(options.vector_reducers) + 2 * any(name in COSINE_REDUCERS for name in options.reduce)
        return Workload(entries * passes * (len(options.window) or 1) * (self._source.widths[0] or 1))

    def start(self, backend: Backend) -> StartedFeature:
        options = self._options
        lookup = self._table.on(backend) if self._table else None
        rules = [
            EntryOptions(lookup, options.unknown, dtype, options.half_life is not None)
            for dtype in self._dtypes
        ]
        pooler = lookup.pooler.by_row() if lookup else backend.pooler(None)
        histories = self._source.start(backend, rules, self.counts)
        return StartedFeature(functools.partial(self._compute, _OnDevice(backend, lookup, pooler, histories)))

    def _is_float64(self, read: HistoryColumn) -> bool:
        if self._table:
            return self._table.info.dtype == "float64"
        return bool(read.values and pa.types.is_float64(leaf_type(read.values.type)))

    def _compute(self, on: _OnDevice, batch: Batch) -> list[Values]:
        options, now, has_time = self._options, np.zeros(0, np.int64), np.ones(len(batch), np.bool_)
        if self._time and self._clock:
            times = self._time.read(batch)
            has_time = has_time if times.valid is None else times.valid
            now = self._clock.moments(np.where(has_time, times.entries, 0))
        results: list[Values] = []
        counts, windows, last_timeline = np.zeros_like(self.counts.totals), [], None
        for index, (timeline, entries) in enumerate(on.histories(batch)):
            if timeline is not last_timeline:
                windows, last_timeline = self._windows(timeline, now, has_time), timeline
            read = self._source.columns[index]
            targets = self._targets(on, read, entries, batch, is_counted=index == 0) if read.target else None
            counts[index] = self._count(read, entries, windows[self._widest])
            by_window = [
                self._reduce(on, index, entries, entries.pooled(*each), now, targets) for each in windows
            ]
            results += [
                own[name] for name in (*options.reduce, *["count"] * options.count) for own in by_window
            ]
        self.counts.add(batch, counts)
        return results

    def _windows(self, timeline: Timeline, now: Array, has_time: Array) -> list[_Ranges]:
        """The cutoff, then each window, then --last."""
        times, first, ends = timeline
        starts = [first]
        if self._clock and times is not None:
            ends = first_above(times, (first, np.where(has_time, ends, first)), self._clock.last_visible(now))
            starts = [
                first_above(times, (first, ends), bound) for bound in self._clock.last_too_old(now)
            ] or starts
        if self._options.last is not None:
            starts = [np.maximum(each, ends - min(self._options.last, 2**62)) for each in starts]
        return [(each, ends) for each in starts]

    def _count(self, read: HistoryColumn, entries: Entries, ranges: _Ranges) -> list[int]:
        unknown, (starts, ends) = entries.count_unknown(*ranges), entries.pooled(*ranges)
        if self._table and self._options.unknown == "error" and unknown.any():
            row = int((unknown > 0).argmax())
            raise unknown_id_error(
                row, entries.first_unknown(ranges[0][row]), self._table.info.name, read.name
            )
        skipped = 0 if self._options.unknown == "zero" else unknown.sum()
        return [(ends - starts).sum() + skipped, unknown.sum(), (ends == starts).sum()]

    def _targets(
        self, on: _OnDevice, read: HistoryColumn, entries: Entries, batch: Batch, is_counted: bool
    ) -> Positions:
        """Rows of the table, or codes. Negative where there is nothing to compare with."""
        assert read.target
        targets = read.target.read(batch)
        is_null = np.zeros(len(targets), np.bool_) if targets.valid is None else ~targets.valid
        if entries.codes:
            rows = entries.codes.find(targets)
        elif on.lookup and not is_null.all():
            rows = on.lookup.rows(targets.entries)
        else:
            rows = np.zeros(len(targets), np.int64)
        rows[is_null] = PADDING
        if (
            self._table
            and self._options.unknown == "error"
            and (row := first_true(rows == UNKNOWN)) is not None
        ):
            raise unknown_id_error(
                row, shown_id(targets.entries, row), self._table.info.name, read.target.name
            )
        self.counts.add_skipped(batch, targets=int((rows < 0).sum()) if is_counted else 0)
        return rows

    def _reduce(
        self,
        on: _OnDevice,
        index: int,
        entries: Entries,
        ranges: _Ranges,
        now: Array,
        targets: Positions | None,
    ) -> dict[str, Array]:
        options, dtype, (starts, ends) = self._options, self._dtypes[index], ranges
        has_entries, decay = ends > starts, None
        if self._clock and entries.times_on_device is not None:
            anchors = entries.newest_times(ends, with_weight=True)
            scales = np.where(has_entries, np.minimum(self._clock.decayed(now, anchors), 1), 0)
            decay = Decay(entries.times_on_device, anchors, scales, self._clock.half_lives_per_tick)

        scalars: dict[str, tuple[Array, Array]] = {}  # each one's values, and where it has any
        if self._clock and "recency" in options.reduce:
            scalars["recency"] = self._clock.ages(now, entries.newest_times(ends)), has_entries
        if targets is not None and entries.rows is not None:
            has_cosines = any(name in COSINE_REDUCERS for name in options.reduce)
            comparer = on.pooler if has_cosines else on.backend.pooler(None)
            compared = comparer.compare(
                Segments(starts, ends, entries.rows, entries.weights, decay=decay), targets
            )
            is_compared = has_entries & (targets >= 0)
            with np.errstate(all="ignore"):
                values = (
                    compared.largest_cosine,
                    compared.cosines / compared.weights,
                    compared.matches * (decay.scales if decay else 1),
                )
            is_defined = (is_compared, is_compared & (compared.weights != 0), is_compared)
            scalars |= zip(TARGET_REDUCERS, zip(values, is_defined, strict=True), strict=True)
        with np.errstate(over="ignore"):
            results = {
                name: np.where(is_defined, values, options.empty).astype(dtype)[:, None]
                for name, (values, is_defined) in scalars.items()
            }
        if options.vector_reducers:
            pooled = entries.rows if on.lookup else entries.vectors
            assert pooled is not None
            slot = Segments(starts, ends, pooled, entries.weights, decay=decay)
            results |= self._pool(on, slot, dtype, self._source.widths[index] or 1)
        return {**results, "count": ends - starts}

    def _pool(self, on: _OnDevice, slot: Segments, dtype: str, width: int) -> dict[str, Array]:
        reduction, calls = reduction_of(self._options, dtype), np.cumsum(slot.ends - slot.starts) * width
        cuts = [0, *(np.flatnonzero(np.diff(calls // _MAX_VALUES_PER_CALL)) + 1), len(calls)]
        pieces = [on.pooler.pool(reduction, [slot.rows(slice(*own))]).results for own in pairwise(cuts)]
        if len(pieces) == 1:
            return {name: values[0] for name, values in pieces[0].items()}
        return {name: np.concatenate([piece[name][0] for piece in pieces]) for name in reduction.reducers}
