"""This module gathers the statistics of one column, batch by batch."""

import threading
from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.commands.inspect.summary import Bin, ColumnSummary, Lengths, Norms
from seqfeat.data import arrays
from seqfeat.data.arrays import Array, is_list, is_number, leaf_type, valid_mask
from seqfeat.data.ragged import Ragged, as_float_array


class ColumnStatistics:
    """This class adds up the statistics of one column. Any number of threads may add batches to it."""

    def __init__(self, name: str, shown_type: str, type_: pa.DataType, note: str | None = None) -> None:
        self.name, self._note, self._shown_type, self._type = name, note, shown_type, type_
        self._lock = threading.Lock()
        self._error: str | None = None
        self._nulls = self._nans = self._ids = self._unknown = 0
        self._has_ids = False
        self._lengths: Counter[int] = Counter()
        self._widths: set[int] = set()
        self._extremes: list[int | float] = []
        self._norms: list[tuple[float, float, float, int]] = []  # the min, max, sum and count of each batch

    @property
    def _may_be_dense(self) -> bool:
        """Return True if the column's type could be that of vectors."""
        if not is_list(self._type) or not is_number(leaf := leaf_type(self._type)):
            return False
        is_nested = is_list(arrays.plain_type(self._type.value_type))
        return bool(is_nested or pa.types.is_floating(leaf) or pa.types.is_fixed_size_list(self._type))

    def add(self, array: pa.Array) -> None:
        """Add the nulls, list lengths, values and norms of one batch."""
        lengths, innermost, leaves = np.zeros(0, np.int64), None, array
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
            self._nulls += array.null_count
            self._nans += nans
            self._lengths.update(counts)
            self._widths |= widths
            self._extremes += extremes
            self._norms += [norms] if norms else []

    def add_ids(self, array: pa.Array, find: Callable[[pa.Array], Array]) -> None:
        """Count the ids of one batch, and those for which `find` returns no row of the table."""
        entries = Ragged.of_lists(array).entries if is_list(array.type) else array
        if 0 < entries.null_count < len(entries):
            entries = entries.take(arrays.to_arrow(np.flatnonzero(valid_mask(entries))))
        rows = find(entries) if entries.null_count < len(entries) else np.zeros(0)
        with self._lock:
            self._has_ids = True
            self._ids += int((rows != PADDING).sum())
            self._unknown += int((rows == UNKNOWN).sum())

    def fail(self, error: str) -> None:
        """Report the first error in place of the statistics, since those of only some rows would mislead."""
        self._error = self._error or error

    def summary(self) -> ColumnSummary:
        """Return the statistics of all the batches that were added."""
        if self._error:
            return ColumnSummary(name=self.name, type=self._shown_type, note=self._error)
        width = next(iter(self._widths)) if len(self._widths) == 1 else getattr(self._type, "list_size", None)
        width = width if self._may_be_dense else None
        is_fixed = pa.types.is_fixed_size_list(self._type)
        return ColumnSummary(
            name=self.name,
            type=self._shown_type,
            nulls=self._nulls,
            lengths=_describe_lengths(self._lengths) if self._lengths and not is_fixed else None,
            min=min(self._extremes, default=None),
            max=max(self._extremes, default=None),
            ids=self._ids if self._has_ids else None,
            unknown_ids=self._unknown if self._has_ids else None,
            unknown_share=self._unknown / max(1, self._ids) if self._has_ids else None,
            width=width or None,
            norms=self._merge_norms() if width and self._norms else None,
            nan_count=self._nans if pa.types.is_floating(leaf_type(self._type)) else None,
            note=self._note,
        )

    def _merge_norms(self) -> Norms:
        minima, maxima, sums, counts = zip(*self._norms, strict=True)
        return Norms(min(minima), sum(sorted(sums)) / sum(counts), max(maxima))


def _values(leaves: pa.Array) -> Array:
    return arrays.as_numpy(leaves) if pa.types.is_integer(leaves.type) else as_float_array(leaves)


def _norms(vectors: Array, is_value: Array) -> tuple[float, float, float, int] | None:
    """Return the min, max, sum and count of the norms of the finite vectors, or None if there are none."""
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    norms = norms[np.isfinite(norms) & is_value.all(axis=1)]
    return (float(norms.min()), float(norms.max()), float(norms.sum()), len(norms)) if len(norms) else None


def _describe_lengths(counts: Counter[int]) -> Lengths:
    """Return percentiles and a histogram in powers of two, given how many rows have each length."""
    lengths, rows = np.array(sorted(counts.items())).T
    below = np.cumsum(rows)
    p50, p90, p99 = lengths[np.searchsorted(100 * below, np.array([50, 90, 99]) * below[-1])].tolist()
    by_bits: Counter[int] = Counter()
    for length, count in counts.items():
        by_bits[length.bit_length()] += count
    bits = range(min(by_bits), max(by_bits) + 1)
    histogram = [Bin((1 << each) >> 1, (1 << each) - 1, by_bits[each]) for each in bits]
    return Lengths(min(counts), p50, p90, p99, max(counts), float(lengths @ rows / below[-1]), histogram)
