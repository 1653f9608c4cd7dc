"""`history` gives each row's past entries themselves, as lists."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.ranges import copy_ranges
from seqfeat.backends.devices import Workload
from seqfeat.backends.reduction import Pooler, Segments
from seqfeat.context import warn
from seqfeat.data.arrays import Array, Positions, is_gathered_by_numpy, is_list, offsets_of, spread, take
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Ragged, Values, compact
from seqfeat.data.span import Encoded
from seqfeat.errors import RowError
from seqfeat.inputs.bound import BoundColumn, SizeEstimate
from seqfeat.ops.feature import Result, StartedFeature
from seqfeat.ops.history.entries import EntryOptions
from seqfeat.ops.history.events import EventHistories, Events
from seqfeat.ops.history.lists import ListForm, Padding
from seqfeat.ops.history.selection import USUAL_HISTORY, Chosen, Selection, Started
from seqfeat.ops.history.times import Clock
from seqfeat.ops.lookup import SharedTable
from seqfeat.ops.scope import Scope
from seqfeat.options.history import SHARED, HistoryOptions

_MAX_ASSUMED_LENGTH = 256  # lists that may be longer are measured before their chunks are cut


class _Picked(NamedTuple):
    """These are the entries that each row lists in one window."""

    offsets: Positions
    positions: Positions  # among the ordered entries: of each one, or if they are ranges of each row's first
    cosines: Array | None = None

    @property
    def are_ranges(self) -> bool:
        return self.cosines is None

    def values(self, ordered: pa.Array) -> pa.Array:
        if not self.are_ranges:
            return take(ordered, self.positions)
        if is_gathered_by_numpy(ordered):
            return take(ordered, self.positions, functools.partial(copy_ranges, offsets=self.offsets))
        return take(ordered, compact(self.positions, self.positions + np.diff(self.offsets))[1])

    def ages(self, clock: Clock, now: Array, times: Array) -> Array:
        if self.are_ranges:
            return clock.ages_in_ranges(now, times, self.positions, self.offsets)
        return clock.ages(spread(now, self.offsets), times.take(self.positions))


class History(Selection):
    """This feature gathers on the host, where strings and the output are. Only --top uses the device."""

    # If the results were computed ahead: returns about how many bytes they take, given a position and rows.
    stored_bytes: Callable[[int, int], int] | None = None

    def __init__(
        self, options: HistoryOptions, scope: Scope, table: SharedTable | None, events: Events | None = None
    ) -> None:
        super().__init__(options, scope, table, events)
        self._options, columns = options, self._source.columns
        for each in [] if events else columns:
            if not is_list(each.column.type):
                warn(
                    f"{each.name!r} holds no lists, so each row's history is its own value. "
                    "For its past, pass --events, --by and --time."
                )
        self._forms = [ListForm.of(column, options) for column in columns]
        self.results = [
            Result(form.column(name), column.name, self._size(form.values_per_entry))
            for column, form in zip(columns, self._forms, strict=True)
            for name in options.names(column.name, SHARED, len(columns))
        ]
        self._types = {"age": "float64", "similarity": options.dtype or "float32"}
        for kind in options.extras:
            for name in options.names(SHARED, kind, len(columns)):
                if kind == "count":
                    self.results.append(Result(ResultColumn(name, "int64"), columns[0].name))
                    continue
                column = ResultColumn(
                    name, self._types[kind], options.places if options.pad else None, not options.pad
                )
                self.results.append(Result(column, columns[0].name, self._size(1)))

    def over(self, events: Events) -> Self:
        twin = super().over(events)
        twin.stored_bytes = None
        twin.results = [
            replace(each, size_estimate=size._replace(measure=twin._usual_rows))
            if (size := each.size_estimate) and size.measure
            else each
            for each in self.results
        ]
        return twin

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        if not self._table:
            return Workload()
        entries = self._count_entries(count, self._source.columns[:1]) * len(self._options.endings)
        return Workload(2 * entries * self._table.info.width)

    def start(self, backend: Backend) -> StartedFeature:
        on = self._start(backend, [EntryOptions(None, None, "skip", "float32")] * len(self._forms))
        return StartedFeature(
            functools.partial(self._compute, on, on.table.pooler.by_row() if on.table else None)
        )

    def _size(self, values_per_entry: int) -> SizeEstimate | None:
        """Return what the size of an unpadded result follows from."""
        places = self._options.places
        if self._options.pad:
            return None
        if not (isinstance(self._source, EventHistories) and self._clock):
            first = self._source.columns[0]
            return SizeEstimate(
                first.own or first.column, values_per_entry, (places or np.inf) * values_per_entry
            )
        rows = self._clock.row_times.column
        if places and places <= _MAX_ASSUMED_LENGTH:
            return SizeEstimate(rows, places * values_per_entry)
        return SizeEstimate(rows, USUAL_HISTORY * values_per_entry, measure=self._usual_rows)

    def _usual_rows(self, encoded: Encoded, position: int) -> int:
        """Return how many rows with a usual history would list as many entries as some fetched rows do."""
        if self.stored_bytes:
            entry_bytes = sum(
                each.column.value_bytes * each.size_estimate.growth
                for each in self.results
                if each.size_estimate
            )
            return int(self.stored_bytes(position, encoded.rows) / entry_bytes)
        try:
            lengths = self._lengths(encoded)
        except RowError:  # which is raised again, with its place, when the rows are computed
            return 0
        return int(np.minimum(lengths, min(self._options.places or 2**62, 2**62)).sum()) // USUAL_HISTORY

    def _compute(self, on: Started, pooler: Pooler | None, batch: Batch) -> list[Values]:
        """Return a batch's results by column, then the ages, similarities and counts, each by window."""
        options, histories, moments = self._options, on.histories(batch), self._moments(batch)
        timeline, searched = histories[0]
        windows, unknown = self._windows(timeline, moments), 0
        if pooler:
            pieces = []
            for chosen in self._choose(on, 0, searched, timeline, windows, moments, batch):
                unknown += int(chosen.entries.count_unknown(*chosen.windows[self._widest]).sum())
                pieces.append([self._search(pooler, chosen, number) for number in range(len(windows))])
            picked = [_joined(own) for own in zip(*pieces, strict=True)]
        else:
            picked = [_Picked(offsets_of(ends - starts), starts) for starts, ends in windows]
        (starts, ends), counts = windows[self._widest], np.zeros_like(self.counts.totals)
        counts[:] = (ends - starts).sum(), 0, (np.diff(picked[self._widest].offsets) == 0).sum()
        counts[0, 1] = unknown
        self.counts.add(batch, counts)

        layouts = [Padding(each.offsets, options) if options.pad else None for each in picked]
        results: list[Values] = []
        for form, (_, entries) in zip(self._forms, histories, strict=True):
            for own, padding in zip(picked, layouts, strict=True):
                results.append(form.values(own.offsets, own.values(entries.own), padding))
        for kind in options.extras:
            for own, padding in zip(picked, layouts, strict=True):
                if kind == "count":
                    results.append(np.diff(own.offsets))
                    continue
                numbers = own.cosines
                if kind == "age" and self._clock and timeline.times is not None:
                    numbers = own.ages(self._clock, moments.now, timeline.times)
                assert numbers is not None
                numbers = numbers.astype(self._types[kind], copy=False)
                results.append(
                    padding.matrix(numbers, 0) if padding else Ragged(own.offsets, numbers[:, None])
                )
        return results

    def _search(self, pooler: Pooler, chosen: Chosen, window: int) -> _Picked:
        """Find, in one window, each row's entries that are most like its target."""
        entries, targets = chosen.entries, chosen.targets
        assert targets is not None and entries.on_device.rows is not None and self._options.top
        starts, ends = entries.pooled(*chosen.windows[window])
        offsets = offsets_of(np.minimum(ends - starts, min(self._options.top, 2**62)) * (targets >= 0))
        places, cosines = pooler.top(Segments(starts, ends, entries.on_device.rows), targets, offsets)
        positions = places + spread(starts, offsets)
        for origins in (entries.kept, chosen.origins):
            positions = positions if origins is None else origins.take(positions)
        return _Picked(offsets, positions, cosines)


def _joined(pieces: tuple[_Picked, ...]) -> _Picked:
    """Join what consecutive rows have picked."""
    if len(pieces) == 1:
        return pieces[0]
    lengths, positions, cosines = zip(*((np.diff(each.offsets), *each[1:]) for each in pieces), strict=True)
    return _Picked(offsets_of(np.concatenate(lengths)), np.concatenate(positions), np.concatenate(cosines))
