"""This module puts a column's entries in order of time, looks them up, and drops those never pooled."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.backends.reduction import work_type
from seqfeat.data.arrays import Array, Positions, Texts, allocate, offsets_of, slice_ids, take, type_name
from seqfeat.frozen import Frozen
from seqfeat.ops.cvm import CvmEdit
from seqfeat.ops.history.codes import KeyCodes, codes_of_numbers
from seqfeat.ops.lookup import DeviceTable, Ids, shown_id

Made = TypeVar("Made")


class RawEntries(NamedTuple):
    """These are a column's entries in the order in which they are stored. A null's value is arbitrary."""

    ids: Array | Texts | None
    vectors: Array | None  # where there is no table
    is_null: Array | None
    weights: Array | None
    own: pa.Array | None = None  # the values in their own type, where those are listed


class Finder(Frozen):
    """A finder turns a column's ids into a table's rows. Equal finders let features share their entries."""

    table: DeviceTable
    id_type: pa.DataType

    def __call__(self, ids: Ids) -> Positions:
        return self.table.rows(ids, self.id_type)


class EntryOptions(NamedTuple):
    """These options say how one column's entries are prepared."""

    find: Callable[[Any], Positions] | None  # turns ids into a table's rows or, if it has versions, its keys
    table_type: np.dtype[Any] | None
    unknown: str
    result_type: str
    has_decay: bool = False
    counts_distinct: bool = False
    cvm_edit: CvmEdit | None = None  # for entries that are vectors themselves
    has_versions: bool = False


class Ordered(Frozen):
    """These are all of a column's entries, in order of time. `order` has the place of each in `raw`."""

    raw: RawEntries
    order: Positions | None
    times: Array | None
    rows: Positions  # of the table, or else codes, or UNKNOWN or PADDING; empty if there are no ids or nulls
    codes: KeyCodes | None
    identities: Positions | None  # in the order of `raw`: what tells entries apart, if `rows` does not
    own: pa.Array | None

    @classmethod
    def of(
        cls,
        raw: RawEntries,
        order: Positions | None,
        times: Array | None,
        options: EntryOptions,
        host: CpuBackend,
    ) -> Self:
        if options.cvm_edit and raw.vectors is not None:
            masks = [
                each for each in (raw.is_null, options.cvm_edit.is_left_out(raw.vectors)) if each is not None
            ]
            is_null = np.logical_or.reduce(masks) if masks else None
            raw = raw._replace(vectors=options.cvm_edit.rounded(raw.vectors), is_null=is_null)
        codes = KeyCodes(raw.ids, host) if raw.ids is not None and not options.find else None
        rows, identities = _rows(raw, options.find, codes, host), None
        if options.counts_distinct and raw.ids is None and raw.vectors is not None:
            identities = codes_of_numbers(raw.vectors, host)
        elif options.counts_distinct and raw.ids is not None and options.find and options.unknown == "zero":
            identities = KeyCodes(raw.ids, host).of_keys
        if order is None:
            return cls(raw, None, times, rows, codes, identities, raw.own)
        own = None if raw.own is None else take(raw.own, order, host.take)
        return cls(raw, order, times, host.take(rows, order) if len(rows) else rows, codes, identities, own)

    def some(self, positions: Positions, rows: Positions) -> Self:
        """Return the entries at some positions, which may repeat, with other rows."""
        order = positions if self.order is None else self.order[positions]
        times = None if self.times is None else self.times[positions]
        return replace(self, order=order, times=times, rows=rows, own=None)


class OnDevice(NamedTuple):
    """These are the arrays of `Entries` that a back end reads."""

    rows: Array | None
    vectors: Array | None
    weights: Array | None
    times: Array | None  # only with decay


class Entries:
    """These are the entries that can be pooled. Their arrays are on the host, and again in `on_device`."""

    def __init__(
        self,
        ordered: Ordered,
        options: EntryOptions,
        backend: Backend,
        host: CpuBackend,
        offsets: Positions | None = None,
    ) -> None:
        """`offsets` cut the ordered entries into each key's, if many rows share them."""
        raw, order, times, rows = ordered.raw, ordered.order, ordered.times, ordered.rows
        self.codes, self.own = ordered.codes, ordered.own
        self._unknown_before = self._kept_before = self._last_weighted = None
        self._ids: Array | Texts | None = None  # with `_order`, kept only to name an unknown id in an error
        self._order: Positions | None = None
        self.kept: Positions | None = None  # the position of each among all, if they are listed and not all
        if rows.min(initial=0) < 0:
            self._unknown_before = offsets_of(rows == UNKNOWN)
            is_kept = rows != PADDING if options.unknown == "zero" else rows >= 0
            if options.unknown == "error":
                self._ids, self._order = raw.ids, order
            self._kept_before, kept = offsets_of(is_kept), np.flatnonzero(is_kept)
            rows, times = host.take(rows, kept), None if times is None else host.take(times, kept)
            order = kept if order is None else host.take(order, kept)
            self.kept = None if raw.own is None else kept

        def in_order(values: Array) -> Array:
            return values if order is None else host.take(values, order)

        self.times = times
        self.offsets = offsets if offsets is None or self._kept_before is None else self._kept_before[offsets]
        self.rows = None if raw.ids is None else rows
        self.identities = self.rows if ordered.identities is None else in_order(ordered.identities)
        self.vectors = None if raw.vectors is None else in_order(raw.vectors)
        self.weights = None
        if raw.weights is not None:
            values = options.table_type or raw.weights.dtype if raw.vectors is None else raw.vectors.dtype
            sum_type = work_type(type_name(values), raw.weights.dtype.name, options.result_type)
            self.weights = weights = in_order(raw.weights).astype(sum_type, copy=False)
            if options.has_decay and not weights.all():
                self._last_weighted = np.maximum.accumulate(np.arange(len(weights)) * (weights != 0))
        arrays = self.rows, self.vectors, self.weights, times if options.has_decay else None
        self.on_device = OnDevice(*(None if each is None else backend.to_device(each) for each in arrays))
        self._made: dict[Hashable, Any] = {}
        self._lock = threading.RLock()

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Return an index of the entries, which the first thread that asks for `key` makes."""
        with self._lock:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]  # type: ignore[no-any-return]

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


def _rows(
    raw: RawEntries, find: Callable[[Any], Positions] | None, codes: KeyCodes | None, host: CpuBackend
) -> Positions:
    """Return each entry's table row or code, or else UNKNOWN or PADDING. A null is PADDING."""
    ids = raw.ids
    if find and ids is not None:
        rows = allocate((len(ids),), np.int64)
        host.in_steps(len(ids), lambda step: np.copyto(rows[step], find(slice_ids(ids, step))))
    elif codes:
        rows = codes.of_keys
    else:
        rows = np.zeros(0 if raw.vectors is None or raw.is_null is None else len(raw.vectors), np.int64)
    if raw.is_null is not None and len(rows):
        rows[raw.is_null] = PADDING
    return rows
