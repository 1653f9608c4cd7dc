"""This module puts a column's entries in order of time, looks them up, and drops those never pooled."""

from typing import Any, NamedTuple

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.grouping import extremes
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.backends.reduction import work_type
from seqfeat.data.arrays import Array, Positions, Texts, allocate, as_numpy, offsets_of, to_arrow, type_name
from seqfeat.data.ragged import Ragged, as_id_array
from seqfeat.data.table import EmbeddingTable
from seqfeat.ops.lookup import DeviceTable, row_finder, shown_id

_SPARE_CODES = 1 << 16  # integer keys need no hashing if their range exceeds their number by less than this


class KeyCodes:
    """Key codes are small integers that stand for keys. Equal keys have equal codes."""

    def __init__(self, keys: Array | Texts, host: CpuBackend) -> None:
        lowest, highest = (0, _SPARE_CODES + len(keys)) if isinstance(keys, Texts) else extremes(host, keys)
        distinct = None
        if not isinstance(keys, Texts) and highest - lowest < _SPARE_CODES + len(keys):
            self.count, self.of_keys = highest - lowest + 1, allocate((len(keys),), np.int64)
            host.in_steps(
                len(keys), lambda step: np.copyto(self.of_keys[step], keys[step] - lowest, "unsafe")
            )
        else:
            encoded = (keys.to_arrow() if isinstance(keys, Texts) else to_arrow(keys)).dictionary_encode()
            self.count, self.of_keys = len(encoded.dictionary), as_numpy(encoded.indices).astype(np.int64)
            distinct, lowest = as_id_array(encoded.dictionary), 0
        table = EmbeddingTable("the keys", np.empty((self.count, 0)), distinct, start_index=lowest)
        self._find = row_finder(table, host)

    def find(self, keys: Ragged[Any]) -> Positions:
        """Return the code of each row's key, or `count` if the key is null or has no code."""
        if keys.valid is not None and not keys.valid.any():
            return np.full(len(keys), self.count)
        codes = self._find(keys.entries)
        return np.where((codes >= 0) & (True if keys.valid is None else keys.valid), codes, self.count)


class RawEntries(NamedTuple):
    """These are a column's entries in the order in which they are stored. A null's value is arbitrary."""

    ids: Array | Texts | None
    vectors: Array | None  # where there is no table
    is_null: Array | None
    weights: Array | None


class EntryOptions(NamedTuple):
    """These options say how one column's entries are prepared."""

    table: DeviceTable | None
    unknown: str
    result_type: str
    has_decay: bool


class Entries:
    """These are a column's entries, ready to be pooled. `order` sorts them by time, as `times` are sorted."""

    def __init__(
        self,
        raw: RawEntries,
        order: Positions | None,
        times: Array | None,
        options: EntryOptions,
        backend: Backend,
        host: CpuBackend,
    ) -> None:
        self.codes = KeyCodes(raw.ids, host) if raw.ids is not None and not options.table else None
        rows = _rows(raw, options.table, self.codes, host)
        rows = rows if order is None else host.take(rows, order)
        self._unknown_before = self._kept_before = self._last_weighted = None
        self._ids: Array | Texts | None = None  # with `_order`, kept only to name an unknown id in an error
        self._order: Positions | None = None
        if rows.min(initial=0) < 0:
            self._unknown_before = offsets_of(rows == UNKNOWN)
            is_kept = rows != PADDING if options.unknown == "zero" else rows >= 0
            if options.unknown == "error":
                self._ids, self._order = raw.ids, order
            self._kept_before, kept = offsets_of(is_kept), np.flatnonzero(is_kept)
            rows, times = host.take(rows, kept), None if times is None else host.take(times, kept)
            order = kept if order is None else host.take(order, kept)

        def in_order(values: Array) -> Array:
            return values if order is None else host.take(values, order)

        self.times = times
        self.times_on_device = backend.to_device(times) if options.has_decay and times is not None else None
        self.rows = None if raw.ids is None else backend.to_device(rows)
        self.vectors = None if raw.vectors is None else backend.to_device(in_order(raw.vectors))
        self.weights = None
        if raw.weights is not None:
            values = options.table.dtype if options.table else raw.weights.dtype
            values = values if raw.vectors is None else raw.vectors.dtype
            sum_type = work_type(type_name(values), raw.weights.dtype.name, options.result_type)
            weights = in_order(raw.weights).astype(sum_type, copy=False)
            self.weights = backend.to_device(weights)
            if options.has_decay and not weights.all():
                self._last_weighted = np.maximum.accumulate(np.arange(len(weights)) * (weights != 0))

    def pooled(self, starts: Positions, ends: Positions) -> tuple[Positions, Positions]:
        """Turn ranges of all the entries into ranges of those that are pooled."""
        before = self._kept_before
        return (starts, ends) if before is None else (before[starts], before[ends])

    def count_unknown(self, starts: Positions, ends: Positions) -> Positions:
        before = self._unknown_before
        return np.zeros(len(starts), np.int64) if before is None else before[ends] - before[starts]

    def first_unknown(self, start: int) -> str:
        """Return the first unknown id from position `start` on, as a message shows it."""
        assert self._unknown_before is not None and self._ids is not None
        position = int(np.searchsorted(self._unknown_before, self._unknown_before[start], "right")) - 1
        return shown_id(self._ids, position if self._order is None else int(self._order[position]))

    def newest_times(self, ends: Positions, with_weight: bool = False) -> Array:
        """Return the time of the last pooled entry before each end. For an empty range it is arbitrary."""
        assert self.times is not None
        if not len(self.times):
            return np.zeros(len(ends), np.int64)
        newest = np.maximum(ends - 1, 0)
        if with_weight and self._last_weighted is not None:
            newest = self._last_weighted[newest]
        return self.times[newest]


def _rows(raw: RawEntries, table: DeviceTable | None, codes: KeyCodes | None, host: CpuBackend) -> Positions:
    """Return each entry's table row or code, or else UNKNOWN or PADDING. A null is PADDING."""
    ids = raw.ids
    if table and ids is not None:
        rows = allocate((len(ids),), np.int64)
        host.in_steps(len(ids), lambda step: np.copyto(rows[step], table.rows(_slice_ids(ids, step))))
    elif codes:
        rows = codes.of_keys
    else:
        rows = np.zeros(0 if raw.vectors is None else len(raw.vectors), np.int64)
    if raw.is_null is not None:
        rows[raw.is_null] = PADDING
    return rows


def _slice_ids(ids: Array | Texts, step: slice) -> Array | Texts:
    return Texts(ids.offsets[step.start : step.stop + 1], ids.data) if isinstance(ids, Texts) else ids[step]
