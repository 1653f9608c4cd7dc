"""This module says what a source of histories provides, and reads those that the rows hold as lists."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import stable_order
from seqfeat.data.arrays import Array, Positions, spread
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Ragged
from seqfeat.errors import UsageError
from seqfeat.inputs.bound import SequenceColumn
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, MemoryEstimate
from seqfeat.ops.history.columns import AnyOptions, HistoryColumn, history_columns
from seqfeat.ops.history.entries import Entries, EntryOptions, Ordered, RawEntries
from seqfeat.ops.history.times import Times
from seqfeat.ops.pool import find_weights, values_of
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import check_parallel, parallel_weights
from seqfeat.options.pool import PoolOptions
from seqfeat.storage.files import File


class Timeline(NamedTuple):
    """A timeline has each row's whole history as a range of the entries, within which the times rise."""

    times: Array | None
    starts: Positions
    ends: Positions


Histories = Callable[[Batch], list[tuple[Timeline, Entries | Ordered]]]  # for each column


class Source:
    """A source finds the history of each row, in the row's own lists or in a log of events."""

    columns: list[HistoryColumn]
    widths: list[int | None]  # of each one's vectors; None for plain numbers
    inputs: list[SequenceColumn]  # of the rows, and not of the events
    times: Times | None = None
    files: Sequence[File] = ()
    types: Sequence[pa.DataType] = ()  # of all the columns that are read from a log

    @property
    def shared_entries(self) -> int:
        """Return how many entries are held for the whole run."""
        return 0

    def load(self) -> None:
        """Read whatever is held for the whole run."""

    def warn_if_empty(self) -> None:
        """Warn if a log has no events."""

    def memory(self) -> list[MemoryEstimate]:
        return []

    def leave_device(self) -> None:
        """Free what `start` keeps on a device."""

    def sample_times(self) -> Array:
        assert self.times
        return self.times.sample()

    def start(self, backend: Backend, options: list[EntryOptions], counts: Counts) -> Histories:
        """Return a function that finds the histories of a batch's rows."""
        raise NotImplementedError


class StoredHistories(Source):
    """These histories are lists in the input's own rows."""

    def __init__(self, options: AnyOptions, scope: Scope, table: TableInfo | None) -> None:
        self.columns = history_columns(scope, scope, options, table)
        pool = options if isinstance(options, PoolOptions) else None
        self._own = [
            SequenceColumn.of(each.own, "own", on_host=True) if each.own else None for each in self.columns
        ]
        self._values = [
            replace(values_of(column.values, scope, pool), on_host=True) if column.values and pool else None
            for column in self.columns
        ]
        for column, values in zip(self.columns, self._values, strict=True):
            if column.target and values and values.width not in (None, 1):
                cause = f"--target needs ids, but {scope.place_of(column.column)} is read as vectors"
                raise UsageError(f"{cause}. Ask for the other reducers in a feature of their own.")
        self.widths = [table.width if table else values.width if values else None for values in self._values]
        self._weights = find_weights(pool, scope, on_host=True) if pool else None
        if options.times is not None:
            self.times = Times(scope.find_one(options.times, "--times"), scope, options, are_lists=True)
        ids, times = (column.ids for column in self.columns), self.times.input if self.times else None
        self.inputs = list(filter(None, [*ids, *self._values, *self._own, self._weights, times]))

    def start(self, backend: Backend, options: list[EntryOptions], counts: Counts) -> Histories:
        return functools.partial(self._histories, backend, CpuBackend(), options, counts)

    def _histories(
        self, backend: Backend, host: CpuBackend, options: list[EntryOptions], counts: Counts, batch: Batch
    ) -> list[tuple[Timeline, Entries | Ordered]]:
        """Put each column's entries in order of time, and move them to the device."""

        def read(column: SequenceColumn) -> Ragged[Any]:
            ragged = column.read(batch)
            return ragged if ragged.device == "cpu" else backend.to_host(ragged)  # an earlier result

        timeline, order = None, None
        if self.times:
            timeline, order = _in_order_of_time(host, times := read(self.times.input))
            counts.add_skipped(batch, events=0 if times.valid is None else int((~times.valid).sum()))
        histories: list[tuple[Timeline, Entries | Ordered]] = []
        for column, values, listed, own_options in zip(
            self.columns, self._values, self._own, options, strict=True
        ):
            ids, vectors, own = (read(each) if each else None for each in (column.ids, values, listed))
            ragged, weights = next(each for each in (ids, vectors, own) if each is not None), None
            if own is not None and self._own[0]:
                check_parallel(own, read(self._own[0]), (column.name, self.columns[0].name), "value")
            if self.times:
                check_parallel(times, ragged, (self.times.column.name, column.name), "time")
            if self._weights:
                weights = parallel_weights(read(self._weights), ragged, (self._weights.name, column.name))
            is_null = None if ragged.valid is None else ~ragged.valid
            id_array, matrix, arrow = (None if each is None else each.entries for each in (ids, vectors, own))
            line = timeline or Timeline(None, ragged.starts.astype(np.int64), ragged.ends.astype(np.int64))
            raw = RawEntries(id_array, matrix, is_null, weights, arrow)
            histories.append((line, prepared(raw, order, line.times, own_options, backend, host)))
        return histories


def prepared(
    raw: RawEntries,
    order: Positions | None,
    times: Array | None,
    options: EntryOptions,
    backend: Backend,
    host: CpuBackend,
    offsets: Positions | None = None,
) -> Entries | Ordered:
    """Prepare a column's entries as far as is possible without the rows. Versions depend on those."""
    ordered = Ordered.of(raw, order, times, options, host)
    return ordered if options.has_versions else Entries(ordered, options, backend, host, offsets)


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
