"""Histories that the rows hold as lists."""

import functools
from collections.abc import Sequence

import numpy as np

from seqfeat.backends.cpu.ordering import stable_order
from seqfeat.backends.interface import Backend
from seqfeat.data.arrays import Array, Positions, as_numpy, valid_mask
from seqfeat.data.ragged import Ragged, as_id_array
from seqfeat.errors import in_column
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.columns import Batch, Scope
from seqfeat.ops.feature import Counts, Device
from seqfeat.ops.history.columns import HistoryColumn, read_of, times_of
from seqfeat.ops.history.entries import Cells, Entries, EntryOptions
from seqfeat.ops.history.source import Histories, Source, Timeline
from seqfeat.ops.pool import find_weights, values_of
from seqfeat.ops.sequences import Sequences, check_parallel, entries_of, parallel_weights
from seqfeat.options.pool import PoolOptions


class StoredHistories(Source):
    def __init__(self, options: PoolOptions, scope: Scope, table: TableInfo | None) -> None:
        self.columns = [
            read_of(each, scope, scope, options, table) for each in scope.find(options.column, "--column")
        ]
        self._values = [
            values_of(read.values, scope, options) if read.values else None for read in self.columns
        ]
        self.widths = [table.width if table else values.width if values else None for values in self._values]
        self._weights, self._times = find_weights(options, scope), None
        if options.times is not None:
            self.times = times_of(scope.find_one(options.times, "--times"), scope, are_lists=True)
            self._times = self.times.column
        self.reads = [column for read in self.columns for column in read.columns]
        self.reads += filter(None, [self._weights, self._times])

    def start(self, device: Device, rules: Sequence[EntryOptions], counts: Counts) -> Histories:
        return functools.partial(self._histories, device.for_chunks, rules, counts)

    def _histories(
        self, backend: Backend, rules: Sequence[EntryOptions], counts: Counts, frame: Batch
    ) -> list[tuple[Timeline, Entries]]:
        weights, times = (
            entries_of(column, frame) if column else None for column in (self._weights, self._times)
        )
        timeline, order = _in_order_of_time(times) if times else (None, None)
        counts.add_skipped(frame, events=times.entries.null_count if times else 0)
        histories = []
        for read, values, own_rules in zip(self.columns, self._values, rules, strict=True):
            with in_column(read.name):
                ragged, cells = _cells(read, values, frame)
            if times and self._times:
                with in_column(self._times.name):
                    check_parallel(times, ragged, read.columns[0], "time")
            if weights and self._weights:
                with in_column(self._weights.name):
                    cells = cells._replace(weights=parallel_weights(weights, ragged, read.columns[0]))
            own = timeline or Timeline(None, ragged.starts.astype(np.int64), ragged.ends.astype(np.int64))
            histories.append((own, Entries(cells, order, own.times, own_rules, backend)))
        return histories


def _cells(read: HistoryColumn, values: Sequences | None, frame: Batch) -> tuple[Ragged, Cells]:
    as_values = values.of(frame) if values else None
    ragged = entries_of(read.ids, frame) if read.ids else as_values
    assert ragged
    is_null = ~valid_mask(ragged.entries) if ragged.entries.null_count else None
    vectors = _vectors(values, as_values) if values and as_values else None
    return ragged, Cells(as_id_array(ragged.entries) if read.ids else None, vectors, is_null, None)


def _vectors(values: Sequences, ragged: Ragged) -> Array:
    if not ragged.entries.null_count:
        return values.vectors(ragged)
    is_vector = valid_mask(ragged.entries)
    some = values.vectors(ragged.where(is_vector))
    vectors = np.zeros((len(is_vector), some.shape[1]), some.dtype)
    vectors[is_vector] = some
    return vectors


def _in_order_of_time(times: Ragged) -> tuple[Timeline, Positions | None]:
    """An entry with no time is left out. The order is None where nothing moves."""
    order = None
    if times.entries.null_count:
        has_time = valid_mask(times.entries)
        times, order = times.where(has_time), np.flatnonzero(has_time)
    ticks, starts, ends = as_numpy(times.entries), times.starts.astype(np.int64), times.ends.astype(np.int64)
    if not np.isin(np.flatnonzero(ticks[1:] < ticks[:-1]) + 1, starts, kind="table").all():
        moves = stable_order(
            1, np.repeat(np.arange(len(starts)), ends - starts), stable_order(1, ticks, None)
        )
        ticks, order = ticks[moves], moves if order is None else order[moves]
    return Timeline(ticks, starts, ends), order
