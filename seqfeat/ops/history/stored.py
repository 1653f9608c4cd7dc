"""Histories that the rows hold as lists."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import stable_order
from seqfeat.data.arrays import Array, Positions, spread
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Ragged
from seqfeat.inputs.bound import SequenceColumn
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts
from seqfeat.ops.history.columns import ids_on_host, read_of, times_of
from seqfeat.ops.history.entries import Cells, Entries, EntryOptions
from seqfeat.ops.history.source import Histories, Source, Timeline
from seqfeat.ops.pool import find_weights, values_of
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import check_parallel, parallel_weights
from seqfeat.options.pool import PoolOptions


class StoredHistories(Source):
    def __init__(self, options: PoolOptions, scope: Scope, table: TableInfo | None) -> None:
        self.columns = [
            read_of(each, scope, scope, options, table) for each in scope.find(options.column, "--column")
        ]
        self._values = [
            replace(values_of(read.values, scope, options), on_host=True) if read.values else None
            for read in self.columns
        ]
        self.widths = [table.width if table else values.width if values else None for values in self._values]
        self._weights, self._times = find_weights(options, scope, on_host=True), None
        if options.times is not None:
            self.times = times_of(scope.find_one(options.times, "--times"), scope, are_lists=True)
            self._times = ids_on_host(self.times.column)
        ids = (read.ids for read in self.columns)
        self.inputs = list(filter(None, [*ids, *self._values, self._weights, self._times]))

    def start(self, backend: Backend, rules: Sequence[EntryOptions], counts: Counts) -> Histories:
        return functools.partial(self._histories, backend, CpuBackend(), rules, counts)

    def _histories(
        self, backend: Backend, host: CpuBackend, rules: Sequence[EntryOptions], counts: Counts, batch: Batch
    ) -> list[tuple[Timeline, Entries]]:
        """Put each column's entries in order of time, and move them to the device."""

        def read(column: SequenceColumn) -> Ragged[Any]:
            ragged = column.read(batch)
            return ragged if ragged.device == "cpu" else backend.to_host(ragged)  # an earlier result

        timeline, order = None, None
        if self._times:
            timeline, order = _in_order_of_time(host, times := read(self._times))
            counts.add_skipped(batch, events=0 if times.valid is None else int((~times.valid).sum()))
        histories = []
        for column, values, own_rules in zip(self.columns, self._values, rules, strict=True):
            ids, vectors = (read(each) if each else None for each in (column.ids, values))
            ragged, weights = vectors if ids is None else ids, None
            assert ragged is not None
            if self._times:
                check_parallel(times, ragged, (self._times.name, column.name), "time")
            if self._weights:
                weights = parallel_weights(read(self._weights), ragged, (self._weights.name, column.name))
            is_null = None if ragged.valid is None else ~ragged.valid
            cells = Cells(
                None if ids is None else ids.entries,
                None if vectors is None else vectors.entries,
                is_null,
                weights,
            )
            own = timeline or Timeline(None, ragged.starts.astype(np.int64), ragged.ends.astype(np.int64))
            histories.append((own, Entries(cells, order, own.times, own_rules, backend, host)))
        return histories


def _in_order_of_time(host: CpuBackend, times: Ragged[Array]) -> tuple[Timeline, Positions | None]:
    """Sort each row's entries by time, and leave out those with none. The order is None if nothing moves."""
    order = None
    if times.valid is not None:
        order, times = np.flatnonzero(times.valid), times.where(times.valid)
    ticks, starts, ends = times.entries, times.starts.astype(np.int64), times.ends.astype(np.int64)
    if not np.isin(np.flatnonzero(ticks[1:] < ticks[:-1]) + 1, starts, kind="table").all():
        rows = spread(np.arange(len(times)), times.offsets)
        moves = host.group_by(rows, len(times), stable_order(host, ticks)).order
        ticks, order = ticks[moves], moves if order is None else order[moves]
    return Timeline(ticks, starts, ends), order
