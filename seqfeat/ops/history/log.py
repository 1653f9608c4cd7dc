"""A log of events, sorted once by key and time, so that a history is only a start and an end."""

import functools
from typing import Any, NamedTuple

import numpy as np

from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import stable_order
from seqfeat.context import thread_count
from seqfeat.data.arrays import Array, Positions
from seqfeat.data.ragged import Ragged
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import IdColumn, load_columns
from seqfeat.ops.history.codes import KeyCodes
from seqfeat.ops.history.source import Timeline


class SortedEvents(NamedTuple):
    order: Positions  # of the events that have a key and a time
    times: Array
    codes: KeyCodes
    offsets: Positions  # of each code's events, and of none for a key that has no code

    def timeline(self, keys: Ragged[Any]) -> Timeline:
        codes = self.codes.find(keys)
        return Timeline(self.times, self.offsets[codes], self.offsets[codes + 1])


class EventLog:
    def __init__(self, rows: Dataset, keys: ColumnReader, times: ColumnReader) -> None:
        self.dataset, self._keys, self._times = rows, keys, times

    @functools.cached_property
    def sorted(self) -> SortedEvents:
        host = CpuBackend(thread_count())  # also for a GPU, because this is done by the time CUDA has started
        keys, times = (IdColumn(self.dataset, view, if_null=None) for view in (self._keys, self._times))
        load_columns(self.dataset, [keys, times])
        codes, ticks, order = KeyCodes(keys.ids(), host), times.ids(), None
        assert isinstance(ticks, np.ndarray)
        if nulls := [*keys.nulls, *times.nulls]:
            is_whole = np.ones(len(ticks), np.bool_)
            is_whole[np.concatenate(nulls)] = False
            order = np.flatnonzero(is_whole)
        del keys
        if not is_rising(host, ticks if order is None else host.take(ticks, order)):
            order = stable_order(host, ticks, order)
        order, offsets, _ = host.group_by(codes.of_keys, codes.count + 1, order)
        codes.of_keys = np.zeros(0, np.int64)
        return SortedEvents(order, host.take(ticks, order), codes, offsets)


def is_rising(host: CpuBackend, values: Array) -> bool:
    """Return whether no value is below the one before it."""
    falls: list[bool] = []
    before, after = values[:-1], values[1:]
    host.in_steps(len(after), lambda step: falls.append(bool((after[step] < before[step]).any())))
    return not any(falls)
