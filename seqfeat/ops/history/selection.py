"""A `Selection` decides which entries each row sees. `pool` reduces those, and `history` lists them."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.cpu.ranges import first_above
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.context import warn
from seqfeat.data.arrays import Array, Positions, first_true, runs, spread
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import compact
from seqfeat.data.span import Encoded
from seqfeat.inputs.bound import BoundColumn
from seqfeat.ops.feature import Counts, Feature, MemoryEstimate
from seqfeat.ops.history.columns import AnyOptions, HistoryColumn
from seqfeat.ops.history.entries import Entries, EntryOptions, Finder, Ordered
from seqfeat.ops.history.events import EventHistories, Events
from seqfeat.ops.history.reach import LogReach
from seqfeat.ops.history.sources import Histories, Source, StoredHistories, Timeline
from seqfeat.ops.history.times import Clock, Times
from seqfeat.ops.history.versions import VersionedTable
from seqfeat.ops.lookup import DeviceTable, SharedTable, shown_id, unknown_id_error
from seqfeat.ops.scope import Scope
from seqfeat.options.time import ALL, nanoseconds

USUAL_HISTORY = 100  # entries, to guess the work by
MAX_VERSIONED_ENTRIES = 1 << 18  # that are looked up at a time
Ranges = tuple[Positions, Positions]


class Moments(NamedTuple):
    """These are the times of a batch's rows."""

    ticks: Array  # as they are stored, with 0 for a null
    now: Array  # in the clock's moments
    has_time: Array


class Chosen(NamedTuple):
    """These are the entries that some consecutive rows see in one column."""

    rows: slice  # of the batch
    entries: Entries
    windows: list[Ranges]  # of all the entries, which `entries.pooled` turns into ranges of its own
    firsts: Positions  # where each row's whole history starts
    now: Array
    targets: Positions | None  # each one's table row or code, which is negative if it is null or unknown
    origins: Positions | None = None  # if the entries were copied for these rows, the position of each


class Started(NamedTuple):
    """This is what a selection has on one device."""

    backend: Backend
    table: DeviceTable | None
    options: list[EntryOptions]
    histories: Histories


class Selection(Feature):
    """This is the base of the features that take histories from events or lists."""

    def __init__(
        self, options: AnyOptions, scope: Scope, table: SharedTable | None, events: Events | None
    ) -> None:
        options.check_table(is_given=table is not None)
        _warn_of_short_windows(options)
        self._last, self._table, info = options.last, table, table.info if table else None
        source: Source = (
            EventHistories(options, scope, events, info) if events else StoredHistories(options, scope, info)
        )
        self._source, self.files, self.can_be_partitioned = source, source.files, events is not None
        self._clock = self._table_clock = None
        if source.times and options.time is not None:
            row_times = Times(scope.find_one(options.time, "--time"), scope, options)
            table_times = table.times(options) if isinstance(table, VersionedTable) else None
            self._clock = Clock(options, row_times, source.times, table_times)
            self._table_clock = table_times and Clock(options, row_times, table_times, source.times)
            if events:
                self.reach = LogReach(self._clock, source.types)
        time = self._clock.row_times.input if self._clock else None
        self.inputs = [*source.inputs, *filter(None, [time, *(each.target for each in source.columns)])]
        names = [column.name for column in source.columns]
        self.counts = Counts(options.op, names, options.has_times, has_targets=options.target is not None)
        self.counts.has_versions = bool(self._table_clock)
        self._widest, self._unknown = options.widest_window, getattr(options, "unknown", "skip")

    def load(self, is_on_gpu: bool) -> None:
        self._source.load()
        self.warn_of_mistakes(self._source.sample_times)
        self.load_versions()

    @property
    def log(self) -> EventHistories | None:
        """Return the histories, if they come from a log of events."""
        return self._source if isinstance(self._source, EventHistories) else None

    def over(self, events: Events) -> Self:
        """Return the same feature over some of its log's events, which it loads. It shares the counts."""
        assert self.log
        twin = copy.copy(self)
        twin._source = self.log.over(events)
        twin._source.load()
        return twin

    def warn_of_mistakes(self, sample_times: Callable[[], Array]) -> None:
        """Warn if the log is empty, or if a sample of the entries' times suggests a leak."""
        self._source.warn_if_empty()
        if self._clock:
            self._clock.warn_of_leaks(sample_times())

    def load_versions(self) -> None:
        if isinstance(self._table, VersionedTable) and self._table_clock:
            self._versions = self._table.versions(self._table_clock.entry_times)

    def memory(self) -> list[MemoryEstimate]:
        return self._source.memory()

    def leave_device(self) -> None:
        self._source.leave_device()

    def _count_entries(
        self, count: Callable[[BoundColumn], float], columns: Sequence[HistoryColumn]
    ) -> float:
        """Estimate the entries in one window. The length of a history of events is not known yet."""
        if isinstance(self._source, EventHistories) and self._clock:
            return count(self._clock.row_times.column) * (self._last or USUAL_HISTORY) * len(columns)
        return sum(count(each.ids.column if each.ids else each.values or each.column) for each in columns)

    def _start(self, backend: Backend, options: Sequence[EntryOptions]) -> Started:
        """Put the table and any events on the device. Each column's `options` get the table added."""
        table, own = self._table.on(backend) if self._table else None, list(options)
        for index, column in enumerate(self._source.columns):
            if table and column.ids:
                find = self._versions.find if self._table_clock else Finder(table, column.ids.column.type)
                own[index] = own[index]._replace(
                    find=find, table_type=table.dtype, has_versions=bool(self._table_clock)
                )
        return Started(backend, table, own, self._source.start(backend, own, self.counts))

    def _moments(self, batch: Batch) -> Moments:
        has_time = np.ones(len(batch), np.bool_)
        if not self._clock:
            return Moments(np.zeros(0, np.int64), np.zeros(0, np.int64), has_time)
        times = self._clock.row_times.input.read(batch)
        ticks = times.entries if times.valid is None else np.where(times.valid, times.entries, 0)
        return Moments(ticks, self._clock.moments(ticks), has_time if times.valid is None else times.valid)

    def _windows(self, timeline: Timeline, moments: Moments) -> list[Ranges]:
        """Return the range of entries that each row sees in each window. --last applies after the times."""
        (times, first, ends), (_, now, has_time) = timeline, moments
        starts = [first]
        if self._clock and times is not None:
            ends = first_above(times, (first, np.where(has_time, ends, first)), self._clock.last_visible(now))
            bounds = self._clock.last_too_old(now)
            starts = [
                first if each is None else first_above(times, (first, ends), each) for each in bounds
            ] or starts
        if self._last is not None:
            starts = [np.maximum(each, ends - min(self._last, 2**62)) for each in starts]
        return [(each, ends) for each in starts]

    def _lengths(self, encoded: Encoded) -> Positions:
        """Return how many events each of some fetched rows sees in the widest window."""
        assert isinstance(self._source, EventHistories) and self._clock
        inputs, arrow = [*self._source.inputs, self._clock.row_times.input], encoded.to_arrow()
        batch = Batch(arrow, columns={each: each.decode(arrow) for each in inputs})
        starts, ends = self._windows(self._source.timeline(batch), self._moments(batch))[self._widest]
        return ends - starts

    def _choose(
        self,
        on: Started,
        index: int,
        entries: Entries | Ordered,
        timeline: Timeline,
        windows: list[Ranges],
        moments: Moments,
        batch: Batch,
    ) -> Iterator[Chosen]:
        """Yield what the rows see in the column at `index`. With versions, they come a few at a time."""
        targets = self._targets(on, index, entries, moments, batch)
        if isinstance(entries, Entries):
            yield Chosen(slice(0, len(batch)), entries, windows, timeline.starts, moments.now, targets)
            return
        # Rows that share an entry may see different versions of it, so each gets its own copy.
        (starts, ends), last_visible = windows[self._widest], self._last_visible_versions(moments)
        for rows in runs(ends - starts, MAX_VERSIONED_ENTRIES) or [slice(0, 0)]:
            offsets, origins = compact(starts[rows], ends[rows])
            found = self._versions.rows(entries.rows[origins], spread(last_visible[rows], offsets))
            found = on.table.without_left_out(found) if on.table else found
            own = Entries(entries.some(origins, found), on.options[index], on.backend, CpuBackend())
            ranges = [(offsets[1:] - (ends[rows] - each[rows]), offsets[1:]) for each, _ in windows]
            own_targets = None if targets is None else targets[rows]
            yield Chosen(rows, own, ranges, offsets[:-1], moments.now[rows], own_targets, origins)

    def _last_visible_versions(self, moments: Moments) -> Positions:
        assert self._table_clock
        last = self._table_clock.last_visible(self._table_clock.moments(moments.ticks))
        return np.where(moments.has_time, last, np.iinfo(np.int64).min)

    def _targets(
        self, on: Started, index: int, entries: Entries | Ordered, moments: Moments, batch: Batch
    ) -> Positions | None:
        """Return each target's table row or code, if the column has targets."""
        if not (column := self._source.columns[index].target):
            return None
        targets, find = column.read(batch), on.options[index].find
        find = Finder(find.table, column.column.type) if isinstance(find, Finder) else find
        is_null = np.zeros(len(targets), np.bool_) if targets.valid is None else ~targets.valid
        if entries.codes:
            rows = entries.codes.find(targets)
        elif find and not is_null.all():
            rows = find(targets.entries)
        else:
            rows = np.zeros(len(targets), np.int64)
        rows[is_null] = PADDING
        if self._table_clock:
            rows = self._versions.rows(rows, self._last_visible_versions(moments))
        if self._table and self._unknown == "error" and (row := first_true(rows == UNKNOWN)) is not None:
            raise unknown_id_error(row, shown_id(targets.entries, row), self._table.info.name, column.name)
        self.counts.add_skipped(
            batch, targets=0 if index else int((rows < 0).sum())
        )  # the columns share them
        return rows


def _warn_of_short_windows(options: AnyOptions) -> None:
    """Warn of a window that reaches back from the row, and for some rows ends before the cutoff does."""
    if options.align is None or options.window_from == "cutoff":
        return
    hidden = nanoseconds(options.align) + nanoseconds(options.gap or "0s")
    if short := [text for text in options.window if text != ALL and nanoseconds(text) < hidden]:
        warn(
            f"--window {short[0]} reaches back from each row's time, so --align leaves it empty for some "
            "rows. With --window-from cutoff, it would reach back from the cutoff, as in a nightly refresh."
        )
