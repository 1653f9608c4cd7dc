"""One sequence per row, as a start and an end into shared entries."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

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
    is_list,
    is_text,
    plain_array,
    to_arrow,
    valid_mask,
    wide_integers,
)
from seqfeat.errors import RowError


@dataclass(frozen=True)
class Lists:
    """A result with a list in each row. Row `r` is `values[offsets[r]:offsets[r + 1]]`."""

    offsets: Positions  # on the host, from 0 to the number of entries
    values: Array  # [entries, width]
    null_count = 0

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def nbytes(self) -> int:
        return self.offsets.nbytes + self.values.nbytes


Values = Array | Lists  # one column's, for some rows


def numbers_of(values: Values) -> Array:
    return values.values if isinstance(values, Lists) else values


def concat_results(runs: Sequence[Values]) -> Values:
    """One column's results for consecutive rows, on the host."""
    if len(runs) == 1:
        return runs[0]
    numbers = np.concatenate([numbers_of(each) for each in runs])
    if not (lengths := [np.diff(each.offsets) for each in runs if isinstance(each, Lists)]):
        return numbers
    return Lists(np.cumsum(np.concatenate([[0], *lengths])), numbers)


@dataclass(frozen=True)
class Decoded:
    """Stands in for an Arrow array where the entries are an array already, perhaps on a GPU."""

    values: Array
    null_count = 0

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Ragged:
    """Row `r` is `entries[starts[r]:ends[r]]`. Rows lie in order, and every entry came from some row."""

    starts: Offsets
    ends: Offsets
    entries: pa.Array  # or `Decoded`

    @classmethod
    def of_lists(cls, lists: pa.Array | Lists | Decoded) -> Self:
        """A null row is empty."""
        if isinstance(lists, Lists):
            return cls(lists.offsets[:-1], lists.offsets[1:], Decoded(lists.values))
        if isinstance(lists, Decoded):
            offsets = np.arange(len(lists) + 1) * lists.values.shape[1]
            return cls(offsets[:-1], offsets[1:], Decoded(lists.values.reshape(-1)))
        starts, ends = _bounds(lists)
        if lists.null_count:
            ends = np.where(valid_mask(lists), ends, starts)
        is_packed = not lists.null_count and not _is_view(lists.type)
        if is_packed or np.array_equal(starts[1:], ends[:-1]):
            first, last = (int(starts[0]), int(ends[-1])) if len(lists) else (0, 0)
            if first:
                starts, ends = starts - first, ends - first
            return cls(starts, ends, plain_array(lists.values.slice(first, last - first)))
        # A list view, or null rows that span leftover values.
        scattered = cls(starts, ends, plain_array(lists.values))
        offsets = scattered.packed_offsets
        return cls(offsets[:-1], offsets[1:], scattered.entries.take(to_arrow(scattered.positions(offsets))))

    @classmethod
    def of_singles(cls, entries: pa.Array) -> Self:
        """Each entry is a sequence of one."""
        starts = np.arange(len(entries))
        return cls(starts, starts + 1, entries)

    @property
    def lengths(self) -> Offsets:
        return self.ends - self.starts

    @property
    def packed_offsets(self) -> Positions:
        """The rows' offsets if they lay end to end."""
        offsets = np.zeros(len(self.starts) + 1, np.int64)
        np.cumsum(self.lengths, out=offsets[1:])
        return offsets

    def positions(self, packed_offsets: Positions) -> Positions:
        """Of each row's entries, row after row."""
        return np.arange(packed_offsets[-1]) + np.repeat(self.starts - packed_offsets[:-1], self.lengths)

    def last(self, count: int) -> Self:
        return replace(self, starts=np.maximum(self.starts, self.ends - min(count, len(self.entries))))

    def where(self, wanted: NDArray[np.bool_]) -> Self:
        """Only the entries that are `wanted`."""
        wanted_before = np.concatenate([[0], np.cumsum(wanted)])
        entries = self.entries.take(to_arrow(np.flatnonzero(wanted)))
        return type(self)(wanted_before[self.starts], wanted_before[self.ends], entries)

    def in_vectors_of(self, width: int, called: str) -> Self:
        """Numbers laid end to end, as vectors."""
        uneven = np.flatnonzero(self.lengths % width)
        if len(uneven):
            length = self.lengths[uneven[0]]
            raise RowError(uneven[0], f"{length} numbers do not divide into vectors of {called} {width}.")
        if isinstance(self.entries, Decoded):
            vectors = Decoded(self.entries.values.reshape(len(self.entries) // width, width))
        else:
            vectors = pa.FixedSizeListArray.from_arrays(self.entries, width)
        return type(self)(self.starts // width, self.ends // width, vectors)

    def to_arrow(self, is_list: NDArray[np.bool_]) -> pa.Array:
        """Of rows that lie end to end. Those that are no list are null."""
        return to_arrow_lists(self.packed_offsets, self.entries, is_list)

    def row_of(self, position: int) -> int:
        return int(np.searchsorted(self.ends, position, side="right"))

    @contextmanager
    def map_errors_to_rows(self) -> Iterator[None]:
        """Turns an error about an entry into one about its row."""
        try:
            yield
        except RowError as error:
            error.row = self.row_of(error.row)
            raise


def to_arrow_lists(offsets: Offsets, entries: pa.Array, is_valid: NDArray[np.bool_]) -> pa.Array:
    """Return Arrow lists of `entries`, with a null for each row that is not valid."""
    buffers = [None if is_valid.all() else bitmap(is_valid), pa.py_buffer(contiguous(offsets, np.int64))]
    return pa.Array.from_buffers(pa.large_list(entries.type), len(is_valid), buffers, children=[entries])


def map_entries(array: pa.Array, change: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """`change` applied to what lists of any depth and layout hold."""
    if not is_list(array.type):
        return change(array)
    ragged = Ragged.of_lists(array)
    with ragged.map_errors_to_rows():
        return replace(ragged, entries=map_entries(ragged.entries, change)).to_arrow(valid_mask(array))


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


def as_id_array(array: pa.Array) -> Array | Texts:
    """Ids or keys as the back ends take them."""
    if isinstance(array, Decoded):
        return wide_integers(array.values.reshape(-1))
    return as_texts(array) if is_text(array.type) else wide_integers(as_numpy(array))


def as_float_array(array: pa.Array) -> Array:
    """Numbers as floats: float types as they are, any other as float64."""
    if isinstance(array, Decoded):
        values = array.values
        return values if values.dtype.kind == "f" else values.astype(np.float64)
    return as_numpy(array if pa.types.is_floating(array.type) else array.cast(pa.float64(), safe=False))


def first_length(lists: pa.Array) -> int:
    """The length of the first list that is not empty, or 0."""
    lengths = Ragged.of_lists(lists).lengths
    return int(lengths[(lengths > 0).argmax()]) if len(lengths) else 0


def as_float_matrix(vectors: pa.Array, width: int) -> Array:
    """A list array whose every list holds `width` numbers, as one row of floats per list."""
    if not isinstance(vectors, Decoded) and not len(vectors) and pa.types.is_null(vectors.type):
        return np.empty((0, width), np.float32)
    if not isinstance(vectors, Decoded):
        return as_float_array(flattened(vectors, (width,))).reshape(len(vectors), width)
    if len(vectors) and vectors.values.shape[1] != width:
        raise _wrong_width(0, vectors.values.shape[1], width)
    return as_float_array(vectors).reshape(len(vectors), width)


def _wrong_width(row: int, length: int, width: int) -> RowError:
    return RowError(row, f"a vector has {length} values, but the width is {width}.")


def flattened(tensors: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    """The numbers in nested lists that must all have `shape`, and no nulls."""
    if tensors.null_count:
        raise RowError(int(valid_mask(tensors).argmin()), "the vector is null.")
    flat, width = Ragged.of_lists(tensors), shape[0]
    uneven = np.flatnonzero(flat.lengths != width)
    if len(uneven):
        raise _wrong_width(uneven[0], flat.lengths[uneven[0]], width)
    with flat.map_errors_to_rows():
        if flat.entries.null_count:
            raise RowError(int(valid_mask(flat.entries).argmin()), "a vector holds a null.")
        return flattened(flat.entries, shape[1:]) if shape[1:] else flat.entries


def leaf_count(array: pa.Array) -> int:
    """About how many values an array of nested lists holds, without looking at each row."""
    if pa.types.is_struct(array.type):
        return max((leaf_count(array.field(index)) for index in range(array.type.num_fields)), default=0)
    if not (is_list(array.type) and len(array)):
        return len(array)
    starts, ends = _bounds(array)
    if _is_view(array.type):
        return leaf_count(array.values) * int((ends - starts).sum()) // max(1, len(array.values))
    return leaf_count(array.values.slice(int(starts[0]), int(ends[-1]) - int(starts[0])))
