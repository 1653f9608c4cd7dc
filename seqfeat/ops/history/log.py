"""A log of events, sorted once by key and time, so that a history is only a start and an end."""

import functools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.backends.cpu.ordering import in_steps, is_rising, stable_order, taken
from seqfeat.context import thread_count
from seqfeat.data.arrays import Array, Positions, allocate, valid_mask
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import IdColumn, read_whole
from seqfeat.ops.history.codes import KeyCodes
from seqfeat.ops.history.source import Timeline


class SortedEvents(NamedTuple):
    order: Positions  # of the events that have a key and a time
    times: Array
    codes: KeyCodes
    offsets: Positions  # of each code's events, and of none for a key that has no code

    def timeline(self, keys: pa.Array) -> Timeline:
        codes = self.codes.find(keys)
        if keys.null_count:
            codes[~valid_mask(keys)] = self.codes.count
        return Timeline(self.times, self.offsets[codes], self.offsets[codes + 1])


class EventLog:
    def __init__(self, rows: Dataset, keys: ColumnReader, times: ColumnReader) -> None:
        self.rows, self._keys, self._times = rows, keys, times

    @functools.cached_property
    def sorted(self) -> SortedEvents:
        threads = thread_count()
        keys, times = (IdColumn(self.rows, view, if_null=None) for view in (self._keys, self._times))
        read_whole(self.rows, [keys, times])
        codes, ticks, order = KeyCodes(keys.ids(), threads), times.ids(), None
        assert isinstance(ticks, np.ndarray)
        if nulls := [*keys.nulls, *times.nulls]:
            is_whole = np.ones(len(ticks), np.bool_)
            is_whole[np.concatenate(nulls)] = False
            order = np.flatnonzero(is_whole)
        del keys
        if not is_rising(threads, ticks if order is None else taken(threads, ticks, order)):
            order = stable_order(threads, ticks, order)
        order = stable_order(threads, codes.of_keys, order)
        in_order, offsets = taken(threads, codes.of_keys, order), allocate((codes.count + 2,), np.int64)
        codes.of_keys = np.zeros(0, np.int64)

        def find_offsets(step: slice) -> None:
            offsets[step] = np.searchsorted(in_order, np.arange(step.start, step.stop))

        in_steps(threads, len(offsets), find_offsets)
        return SortedEvents(order, taken(threads, ticks, order), codes, offsets)
