"""One column's figures, gathered batch by batch on any threads."""

import threading
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.commands.inspect.summary import Bin, ColumnSummary, Lengths, Norms
from seqfeat.data.arrays import (
    Array,
    as_numpy,
    is_list,
    is_number,
    leaf_type,
    plain_type,
    to_arrow,
    valid_mask,
)
from seqfeat.data.ragged import Ragged, as_float_array


class Tally:
    def __init__(self, name: str, shown_type: str, type_: pa.DataType, note: str | None = None) -> None:
        self.name, self.note, self._shown_type, self._type = name, note, shown_type, type_
        self._lock = threading.Lock()
        self._is_broken = False
        self._nulls = self._nans = self._ids = self._unknown = 0
        self._has_ids = False
        self._lengths: Counter[int] = Counter()
        self._widths: set[int] = set()
        self._extremes: list[int | float] = []
        self._norms: list[tuple[float, float, float, int]] = []  # least, most, sum, count

    @property
    def _may_be_dense(self) -> bool:
        if not is_list(self._type) or not is_number(leaf := leaf_type(self._type)):
            return False
        is_nested = is_list(plain_type(self._type.value_type))
        return bool(is_nested or pa.types.is_floating(leaf) or pa.types.is_fixed_size_list(self._type))

    def add(self, array: pa.Array) -> None:
        nulls, lengths, innermost, leaves = array.null_count, np.zeros(0, np.int64), None, array
        while is_list(leaves.type):
            ragged, is_vector = Ragged.of_lists(leaves), valid_mask(leaves)
            lengths = ragged.lengths if innermost is None else lengths
            innermost, leaves = (ragged, is_vector), ragged.entries
        values = _values(leaves) if is_number(leaves.type) and leaves.null_count < len(leaves) else None
        widths, norms = set(), None
        if innermost and self._may_be_dense:
            widths = set(np.unique(innermost[0].lengths[innermost[1]]).tolist())
            if values is not None and len(widths) == 1:
                norms = _norms(values.reshape(-1, *widths), valid_mask(leaves).reshape(-1, *widths))
        known = np.zeros(0) if values is None else values[valid_mask(leaves)] if leaves.null_count else values
        finite = known[np.isfinite(known)] if known.dtype.kind == "f" else known
        counts = dict(zip(*(each.tolist() for each in np.unique(lengths, return_counts=True)), strict=True))
        extremes = [finite.min().item(), finite.max().item()] if len(finite) else []
        nans = int(np.isnan(known).sum()) if len(finite) < len(known) else 0
        with self._lock:
            self._nulls += nulls
            self._nans += nans
            self._lengths.update(counts)
            self._widths |= widths
            self._extremes += extremes
            self._norms += [norms] if norms else []

    def add_ids(self, array: pa.Array, find: Callable[[pa.Array], Array]) -> None:
        entries = Ragged.of_lists(array).entries if is_list(array.type) else array
        if 0 < entries.null_count < len(entries):
            entries = entries.take(to_arrow(np.flatnonzero(valid_mask(entries))))
        rows = find(entries) if entries.null_count < len(entries) else np.zeros(0)
        with self._lock:
            self._has_ids = True
            self._ids += int((rows != PADDING).sum())
            self._unknown += int((rows == UNKNOWN).sum())

    def give_up(self, note: str) -> None:
        """Figures of only some rows would mislead."""
        self.note, self._is_broken = self.note if self._is_broken else note, True

    def summary(self) -> ColumnSummary:
        if self._is_broken:
            return ColumnSummary(name=self.name, type=self._shown_type, note=self.note)
        width = next(iter(self._widths)) if len(self._widths) == 1 else getattr(self._type, "list_size", None)
        width = width if self._may_be_dense else None
        is_fixed = pa.types.is_fixed_size_list(self._type)
        return ColumnSummary(
            name=self.name,
            type=self._shown_type,
            nulls=self._nulls,
            lengths=_lengths(self._lengths) if self._lengths and not is_fixed else None,
            min=min(self._extremes, default=None),
            max=max(self._extremes, default=None),
            ids=self._ids if self._has_ids else None,
            unknown_ids=self._unknown if self._has_ids else None,
            unknown_share=self._unknown / max(1, self._ids) if self._has_ids else None,
            width=width or None,
            norms=self._all_norms() if width and self._norms else None,
            nan_count=self._nans if pa.types.is_floating(leaf_type(self._type)) else None,
            note=self.note,
        )

    def _all_norms(self) -> Norms:
        least, most, sums, counts = zip(*self._norms, strict=True)
        return Norms(min(least), sum(sorted(sums)) / sum(counts), max(most))


def _values(leaves: pa.Array) -> Array:
    return as_numpy(leaves) if pa.types.is_integer(leaves.type) else as_float_array(leaves)


def _norms(vectors: Array, is_value: Array) -> tuple[float, float, float, int] | None:
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    norms = norms[np.isfinite(norms) & is_value.all(axis=1)]
    return (float(norms.min()), float(norms.max()), float(norms.sum()), len(norms)) if len(norms) else None


def _lengths(counts: Counter[int]) -> Lengths:
    lengths, rows = np.array(sorted(counts.items())).T
    below = np.cumsum(rows)
    p50, p90, p99 = lengths[np.searchsorted(100 * below, np.array([50, 90, 99]) * below[-1])].tolist()
    by_bits: Counter[int] = Counter()
    for length, count in counts.items():
        by_bits[length.bit_length()] += count
    bits = range(min(by_bits), max(by_bits) + 1)
    histogram = [Bin((1 << each) >> 1, (1 << each) - 1, by_bits[each]) for each in bits]
    return Lengths(min(counts), p50, p90, p99, max(counts), float(lengths @ rows / below[-1]), histogram)
