"""One sequence per row, as a start and an end into shared entries."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqfeat.arrays import (
    Array,
    Offsets,
    Texts,
    buffer_view,
    is_text,
    numbers,
    plain,
    present,
    texts,
    to_arrow,
    wide_integers,
)
from seqfeat.errors import RowError


@dataclass(frozen=True)
class Ragged:
    """Row `r` is `entries[starts[r]:ends[r]]`. Rows lie in order, and every entry came from some row."""

    starts: Offsets
    ends: Offsets
    entries: pa.Array

    @classmethod
    def of_lists(cls, lists: pa.Array) -> Self:
        """A null row is empty."""
        starts, ends = _bounds(lists)
        if lists.null_count:
            ends = np.where(present(lists), ends, starts)
        is_packed = not lists.null_count and not _is_view(lists.type)
        if is_packed or np.array_equal(starts[1:], ends[:-1]):
            first, last = (int(starts[0]), int(ends[-1])) if len(lists) else (0, 0)
            if first:
                starts, ends = starts - first, ends - first
            return cls(starts, ends, plain(lists.values.slice(first, last - first)))
        # A list view, or null rows that span leftover values.
        lengths = ends - starts
        packed_ends = np.cumsum(lengths)
        positions = np.arange(packed_ends[-1]) + np.repeat(ends - packed_ends, lengths)
        return cls(packed_ends - lengths, packed_ends, plain(lists.values).take(to_arrow(positions)))

    @classmethod
    def of_singles(cls, entries: pa.Array) -> Self:
        """Each entry is a sequence of one."""
        starts = np.arange(len(entries))
        return cls(starts, starts + 1, entries)

    @property
    def lengths(self) -> Offsets:
        return self.ends - self.starts

    def last(self, count: int) -> Self:
        return replace(self, starts=np.maximum(self.starts, self.ends - min(count, len(self.entries))))

    def where(self, wanted: NDArray[np.bool_]) -> Self:
        """Only the entries that are `wanted`."""
        wanted_before = np.concatenate([[0], np.cumsum(wanted)])
        entries = self.entries.take(to_arrow(np.flatnonzero(wanted)))
        return type(self)(wanted_before[self.starts], wanted_before[self.ends], entries)

    def in_vectors_of(self, width: int) -> Self:
        """Numbers laid end to end, as vectors."""
        uneven = np.flatnonzero(self.lengths % width)
        if len(uneven):
            length = self.lengths[uneven[0]]
            raise RowError(uneven[0], f"{length} numbers do not divide into vectors of --dim {width}.")
        vectors = pa.FixedSizeListArray.from_arrays(self.entries, width)
        return type(self)(self.starts // width, self.ends // width, vectors)

    def row_of(self, position: int) -> int:
        return int(np.searchsorted(self.ends, position, side="right"))

    @contextmanager
    def blaming_rows(self) -> Iterator[None]:
        """Turns an error about an entry into one about its row."""
        try:
            yield
        except RowError as error:
            error.row = self.row_of(error.row)
            raise


def _is_view(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListViewType | pa.LargeListViewType)


def _bounds(lists: pa.Array) -> tuple[Offsets, Offsets]:
    type_ = lists.type
    if pa.types.is_fixed_size_list(type_):
        starts = (lists.offset + np.arange(len(lists))) * type_.list_size
        return starts, starts + type_.list_size
    offset_type = np.int64 if isinstance(type_, pa.LargeListType | pa.LargeListViewType) else np.int32
    if _is_view(type_):
        starts = buffer_view(lists, 1, offset_type).astype(np.int64)
        return starts, starts + buffer_view(lists, 2, offset_type)
    offsets = buffer_view(lists, 1, offset_type, extra=1)
    return offsets[:-1], offsets[1:]


def ids(array: pa.Array) -> Array | Texts:
    """Ids or keys as the back ends take them."""
    return texts(array) if is_text(array.type) else wide_integers(numbers(array))


def floats(array: pa.Array) -> Array:
    """Numbers as floats: float types as they are, any other as float64."""
    return numbers(array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False))


def first_length(lists: pa.Array) -> int:
    """The length of the first list that is not empty, or 0."""
    lengths = Ragged.of_lists(lists).lengths
    return int(lengths[(lengths > 0).argmax()]) if len(lengths) else 0


def matrix(vectors: pa.Array, width: int) -> Array:
    """A list array whose every list holds `width` numbers, as one row per list."""
    if vectors.null_count:
        raise RowError(int(present(vectors).argmin()), "the vector is null.")
    flat = Ragged.of_lists(vectors)
    uneven = np.flatnonzero(flat.lengths != width)
    if len(uneven):
        raise RowError(uneven[0], f"a vector has {flat.lengths[uneven[0]]} values, but the width is {width}.")
    if flat.entries.null_count:
        raise RowError(flat.row_of(int(present(flat.entries).argmin())), "a vector holds a null.")
    return floats(flat.entries).reshape(len(vectors), width)
