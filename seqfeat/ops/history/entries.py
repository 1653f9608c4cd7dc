"""A column's entries in order of time, looked up once, and with all that is never pooled taken out."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.backends.reduction import work_type
from seqfeat.data.arrays import Array, Positions, Texts, allocate, offsets_of, type_name
from seqfeat.ops.history.codes import KeyCodes
from seqfeat.ops.lookup import DeviceTable, shown_id


class Cells(NamedTuple):
    """A column as it is stored. What lies under a null is arbitrary."""

    ids: Array | Texts | None
    vectors: Array | None  # where there is no table
    is_null: Array | None
    weights: Array | None


class EntryOptions(NamedTuple):
    lookup: DeviceTable | None
    unknown: str
    result_type: str
    has_decay: bool


class Entries:
    def __init__(
        self,
        cells: Cells,
        order: Positions | None,
        times: Array | None,
        rules: EntryOptions,
        backend: Backend,
        host: CpuBackend,
    ) -> None:
        """`order` gives the cells in order of time, and `times` are in that order."""
        self.codes = KeyCodes(cells.ids, host) if cells.ids is not None and not rules.lookup else None
        rows = _rows(cells, rules.lookup, self.codes, host)
        rows = rows if order is None else host.take(rows, order)
        self._unknown_before = self._kept_before = self._last_weighted = None
        self._name_id: Callable[[int], str] | None = None
        if rows.min(initial=0) < 0:
            self._unknown_before = offsets_of(rows == UNKNOWN)
            is_kept = rows != PADDING if rules.unknown == "zero" else rows >= 0
            if rules.unknown == "error":
                self._name_id = _namer(cells.ids, order)
            self._kept_before, kept = offsets_of(is_kept), np.flatnonzero(is_kept)
            rows, times = host.take(rows, kept), None if times is None else host.take(times, kept)
            order = kept if order is None else host.take(order, kept)

        def in_order(values: Array) -> Array:
            return values if order is None else host.take(values, order)

        self.times = times
        self.times_on_device = backend.to_device(times) if rules.has_decay and times is not None else None
        self.rows = None if cells.ids is None else backend.to_device(rows)
        self.vectors = None if cells.vectors is None else backend.to_device(in_order(cells.vectors))
        self.weights = None
        if cells.weights is not None:
            values = rules.lookup.dtype if rules.lookup else cells.weights.dtype
            values = values if cells.vectors is None else cells.vectors.dtype
            sum_type = work_type(type_name(values), cells.weights.dtype.name, rules.result_type)
            weights = in_order(cells.weights).astype(sum_type, copy=False)
            self.weights = backend.to_device(weights)
            if rules.has_decay and not weights.all():
                self._last_weighted = np.maximum.accumulate(np.arange(len(weights)) * (weights != 0))

    def pooled(self, starts: Positions, ends: Positions) -> tuple[Positions, Positions]:
        """Ranges of all the entries, as ranges of those that are pooled."""
        return (
            (starts, ends)
            if self._kept_before is None
            else (self._kept_before[starts], self._kept_before[ends])
        )

    def count_unknown(self, starts: Positions, ends: Positions) -> Positions:
        before = self._unknown_before
        return np.zeros(len(starts), np.int64) if before is None else before[ends] - before[starts]

    def first_unknown(self, start: int) -> str:
        assert self._unknown_before is not None and self._name_id
        return self._name_id(
            int(np.searchsorted(self._unknown_before, self._unknown_before[start], "right")) - 1
        )

    def newest_times(self, ends: Positions, with_weight: bool = False) -> Array:
        """Of ranges of pooled entries. What an empty one gives is arbitrary."""
        assert self.times is not None
        if not len(self.times):
            return np.zeros(len(ends), np.int64)
        newest = np.maximum(ends - 1, 0)
        return self.times[
            self._last_weighted[newest] if with_weight and self._last_weighted is not None else newest
        ]


def _rows(cells: Cells, lookup: DeviceTable | None, codes: KeyCodes | None, host: CpuBackend) -> Positions:
    """Of the table, or the ids' codes; UNKNOWN; or PADDING, which a null is too."""
    ids = cells.ids
    if lookup and ids is not None:
        rows = allocate((len(ids),), np.int64)
        host.in_steps(len(ids), lambda step: np.copyto(rows[step], lookup.rows(_part(ids, step))))
    else:
        rows = (
            codes.of_keys if codes else np.zeros(0 if cells.vectors is None else len(cells.vectors), np.int64)
        )
    if cells.is_null is not None:
        rows[cells.is_null] = PADDING
    return rows


def _part(ids: Array | Texts, step: slice) -> Array | Texts:
    return Texts(ids.offsets[step.start : step.stop + 1], ids.data) if isinstance(ids, Texts) else ids[step]


def _namer(ids: Array | Texts | None, order: Positions | None) -> Callable[[int], str]:
    assert ids is not None
    return lambda position: shown_id(ids, position if order is None else int(order[position]))
