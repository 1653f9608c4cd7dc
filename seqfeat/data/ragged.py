"""A `Ragged` holds one sequence for each row. These functions make one from Arrow lists, and back."""

from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from seqfeat.data.arrays import (
    Array,
    Offsets,
    Positions,
    Texts,
    as_numpy,
    as_texts,
    bitmap,
    buffer_view,
    contiguous,
    device_of,
    is_list,
    is_text,
    offsets_of,
    plain_array,
    spread,
    to_arrow,
    valid_mask,
    where_true,
    wide_integers,
)
from seqfeat.errors import RowError
from seqfeat.frozen import Frozen

Entries = TypeVar("Entries", bound=Sized)


class Ragged(Frozen, Generic[Entries]):
    """In this column, row `r` is the sequence `entries[offsets[r]:offsets[r + 1]]`.

    In a `Batch` its arrays are all on one device, except that strings stay on the host. Before decoding,
    its entries are an Arrow array.
    """

    offsets: Offsets  # from 0 to the number of entries
    entries: Entries
    valid: Array | None = None  # which decoded entries are not null, if any is; a null's value is arbitrary

    @staticmethod
    def of_lists(lists: pa.Array) -> "Ragged[pa.Array]":
        """Split an Arrow array of lists, of any layout, into offsets and entries. A null row is empty."""
        if not lists.null_count and not _is_view(lists.type):
            offsets = _offsets(lists)
        else:
            starts, ends = _bounds(lists)
            ends = np.where(valid_mask(lists), ends, starts)
            if not np.array_equal(starts[1:], ends[:-1]):  # a view, or null rows that span leftover values
                offsets, positions = compact(starts, ends)
                return Ragged(offsets, plain_array(lists.values).take(to_arrow(positions)))
            offsets = np.append(starts, ends[-1:] if len(ends) else 0)
        first, last = int(offsets[0]), int(offsets[-1])
        entries = plain_array(lists.values.slice(first, last - first))
        return Ragged(offsets - first if first else offsets, entries)

    @staticmethod
    def of_singles(entries: pa.Array) -> "Ragged[pa.Array]":
        """Make each entry a sequence of one."""
        return Ragged(np.arange(len(entries) + 1), entries)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def device(self) -> str:
        return device_of(self.offsets)

    @property
    def starts(self) -> Offsets:
        return self.offsets[:-1]

    @property
    def ends(self) -> Offsets:
        return self.offsets[1:]

    @property
    def lengths(self) -> Offsets:
        return self.ends - self.starts

    @property
    def nbytes(self: "Ragged[Array]") -> int:
        return self.offsets.nbytes + self.entries.nbytes

    def starts_of_last(self, count: int | None) -> Offsets:
        """Return where each row's last `count` entries start. None means all of them."""
        if count is None:
            return self.starts
        return np.maximum(self.starts, self.ends - min(count, len(self.entries)))

    def where(self: "Ragged[Any]", wanted: Array) -> "Ragged[Any]":
        """Return the rows with only those entries that are `wanted`."""
        kept, entries = where_true(wanted), self.entries
        entries = entries.take(to_arrow(kept)) if isinstance(entries, pa.Array) else entries[kept]
        return Ragged(np.searchsorted(kept, self.offsets), entries)

    def to_arrow(self: "Ragged[pa.Array]", is_valid: NDArray[np.bool_]) -> pa.Array:
        """Return the rows as Arrow lists, with a null for each row that is not valid."""
        return to_arrow_lists(self.offsets, self.entries, is_valid)

    def row_of(self, position: int) -> int:
        """Return the row that holds the entry at `position`."""
        return int((self.ends <= position).sum())

    @contextmanager
    def map_errors_to_rows(self) -> Iterator[None]:
        """Turn an error about an entry into one about the entry's row."""
        try:
            yield
        except RowError as error:
            error.row = self.row_of(error.row)
            raise


# One column of a batch: a matrix with a row for each row, or sequences. Those of an `ArrowColumn` are Arrow.
Values = Array | Ragged[Any]


def numbers_of(values: Values) -> Array:
    """Return a dense column itself, or all the entries of a ragged one."""
    return values.entries if isinstance(values, Ragged) else values


def compact(starts: Offsets, ends: Offsets) -> tuple[Positions, Positions]:
    """Lay ranges of entries end to end. Return their offsets there, and each entry's old position."""
    offsets = offsets_of(ends - starts)
    positions = spread(starts - offsets[:-1], offsets)
    positions += np.arange(len(positions), like=positions)
    return offsets, positions


def to_arrow_lists(offsets: Offsets, entries: pa.Array, is_valid: NDArray[np.bool_]) -> pa.Array:
    """Return Arrow lists of `entries`, with a null for each row that is not valid."""
    buffers = [None if is_valid.all() else bitmap(is_valid), pa.py_buffer(contiguous(offsets, np.int64))]
    return pa.Array.from_buffers(pa.large_list(entries.type), len(is_valid), buffers, children=[entries])


def map_entries(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """Apply `change` to the entries inside lists of any depth and layout."""
    if not is_list(array.type):
        return change(array)
    ragged = Ragged.of_lists(array)
    with ragged.map_errors_to_rows():
        return replace(ragged, entries=map_entries(ragged.entries, change)).to_arrow(valid_mask(array))


def _is_view(type_: pa.DataType) -> bool:
    return isinstance(type_, pa.ListViewType | pa.LargeListViewType)


def _offsets(lists: pa.Array) -> Offsets:
    """Return the offsets into `lists.values`. A list view has none."""
    if pa.types.is_fixed_size_list(lists.type):
        return np.arange(int(lists.offset), lists.offset + len(lists) + 1) * int(lists.type.list_size)
    return buffer_view(lists, 1, np.int64 if pa.types.is_large_list(lists.type) else np.int32, extra=1)


def _bounds(lists: pa.Array) -> tuple[Offsets, Offsets]:
    """Return where each list starts and ends in `lists.values`."""
    if not _is_view(lists.type):
        offsets = _offsets(lists)
        return offsets[:-1], offsets[1:]
    offset_type = np.int64 if pa.types.is_large_list_view(lists.type) else np.int32
    starts = buffer_view(lists, 1, offset_type).astype(np.int64)
    return starts, starts + buffer_view(lists, 2, offset_type)


def as_id_array(array: pa.Array) -> Array | Texts:
    """Return ids or keys in the form that the back ends take: 64-bit integers, or strings."""
    return as_texts(array) if is_text(array.type) else wide_integers(as_numpy(array))


def as_float_array(array: pa.Array) -> Array:
    """Return numbers as floats. Float types stay as they are, and any other becomes float64."""
    return as_numpy(array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False))


def first_length(lists: pa.Array) -> int:
    """Return the length of the first list that is not empty, or 0."""
    lengths = Ragged.of_lists(lists).lengths
    return int(lengths[(lengths > 0).argmax()]) if len(lengths) else 0


def wrong_width(row: int, length: int, width: int) -> RowError:
    return RowError(row, f"a vector has {length} values, but the width is {width}.")


def flattened(tensors: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    """Return the numbers in nested lists, and raise unless all have `shape` and no nulls."""
    if tensors.null_count:
        raise RowError(int(valid_mask(tensors).argmin()), "the vector is null.")
    flat, width = Ragged.of_lists(tensors), shape[0]
    uneven = np.flatnonzero(flat.lengths != width)
    if len(uneven):
        raise wrong_width(uneven[0], flat.lengths[uneven[0]], width)
    with flat.map_errors_to_rows():
        if flat.entries.null_count:
            raise RowError(int(valid_mask(flat.entries).argmin()), "a vector holds a null.")
        return flattened(flat.entries, shape[1:]) if shape[1:] else flat.entries


def leaf_count(array: pa.Array) -> int:
    """Estimate how many values an array of nested lists holds, without looking at each row."""
    if pa.types.is_struct(array.type):
        return max((leaf_count(array.field(index)) for index in range(array.type.num_fields)), default=0)
    if not (is_list(array.type) and len(array)):
        return len(array)
    starts, ends = _bounds(array)
    if _is_view(array.type):
        return leaf_count(array.values) * int((ends - starts).sum()) // max(1, len(array.values))
    return leaf_count(array.values.slice(int(starts[0]), int(ends[-1]) - int(starts[0])))
