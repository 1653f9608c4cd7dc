"""Reads whole columns into arrays, on all cores: for tables and edges, which do not stream."""

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from seqfeat.context import thread_pool
from seqfeat.data.arrays import (
    Array,
    Texts,
    as_numpy,
    is_list,
    is_text,
    leaf_type,
    numpy_type,
    plain_type,
    valid_mask,
)
from seqfeat.data.ragged import Ragged, as_float_array, as_id_array, first_length, flattened
from seqfeat.data.span import Span
from seqfeat.data.whole_numbers import mixed_signs_error
from seqfeat.errors import DataError, RowError, in_column
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.storage.limits import check_fits, check_width


class IdColumn:
    def __init__(self, rows: Dataset, view: ColumnReader, if_null: str | None) -> None:
        """`if_null` is the error for a null. Without one, `nulls` gathers their positions."""
        self.reader, self._rows, self._if_null = view, rows, if_null
        self.nulls: list[Array] = []
        check_fits(f"{rows.name}, column {view.name!r}", 8 * rows.count())
        self._texts: dict[int, pa.Array] | None = {} if is_text(view.type) else None
        self._integers = np.zeros(0 if is_text(view.type) else rows.count(), np.int64)
        self._is_unsigned = view.type == pa.uint64()
        self._negatives: list[int] = []

    def put(self, array: pa.Array, position: int) -> None:
        if array.null_count and self._if_null:
            raise RowError(int(valid_mask(array).argmin()), self._if_null)
        if array.null_count:
            self.nulls.append(position + np.flatnonzero(~valid_mask(array)))
        if self._texts is not None:
            self._texts[position] = array.cast(pa.large_string())
        elif array.null_count < len(array):
            self._integers[position : position + len(array)] = as_numpy(array)
            if array.type == pa.uint64():
                self._is_unsigned = True
            elif self.reader.casts:  # which choose each batch's type on its own
                self._negatives += (
                    position + np.flatnonzero(valid_mask(array) & (as_numpy(array) < 0))[:1]
                ).tolist()

    def ids(self) -> Array | Texts:
        if self._texts is not None:
            pieces = [piece for _, piece in sorted(self._texts.items())]
            return as_id_array(pa.concat_arrays(pieces or [pa.nulls(0, pa.string())]))
        if self._is_unsigned and self._negatives:
            raise mixed_signs_error(0).located(*self._rows.locate(min(self._negatives)))
        return self._integers.view(np.uint64) if self._is_unsigned else self._integers


class NumberColumn:
    """Numbers or tensors of one shape, as a matrix. Integers and floats keep their type."""

    def __init__(
        self, rows: Dataset, view: ColumnReader, if_null: str | None, width_if_empty: int | None = None
    ) -> None:
        """`if_null` is as for ids."""
        self.reader, self._if_null = view, if_null
        self.nulls: list[Array] = []
        self.shape = _shape(rows, view, width_if_empty)
        number = leaf_type(view.type)
        self._is_exact = pa.types.is_integer(number) or pa.types.is_floating(number)
        dtype = (
            numpy_type(number)
            if self._is_exact
            else np.dtype(np.uint8 if number == pa.bool_() else np.float64)
        )
        place, width = f"{rows.name}, column {view.name!r}", math.prod(self.shape)
        check_width(place, width)
        check_fits(place, rows.count() * width * dtype.itemsize)
        self.matrix = np.empty((rows.count(), width), dtype)

    def put(self, array: pa.Array, position: int) -> None:
        if array.null_count and self._if_null:
            raise RowError(int(valid_mask(array).argmin()), self._if_null)
        if array.null_count:
            self._put_some(array, position)
            return
        block = self._block(array)
        if len(block) == len(self.matrix):
            self.matrix = block.astype(self.matrix.dtype, copy=False)  # so a mapped file stays mapped
        else:
            self.matrix[position : position + len(block)] = block

    def _put_some(self, array: pa.Array, position: int) -> None:
        is_value, own = valid_mask(array), self.matrix[position : position + len(array)]
        self.nulls.append(position + np.flatnonzero(~is_value))
        own[~is_value], some = 0, Ragged.of_singles(array).where(is_value)
        if len(some.entries):
            with some.map_errors_to_rows():
                own[is_value] = self._block(some.entries)

    def _block(self, array: pa.Array) -> Array:
        flat = flattened(array, self.shape) if self.shape else array
        return (as_numpy if self._is_exact else as_float_array)(flat).reshape(
            len(array), self.matrix.shape[1]
        )


def read_whole(rows: Dataset, columns: Sequence[IdColumn | NumberColumn]) -> None:
    names = list(dict.fromkeys(name for column in columns for name in column.reader.all_stored))

    def read(span: Span, position: int) -> None:
        done = 0
        for batch in span.read():
            try:
                for column in columns if batch.num_rows else ():
                    with in_column(column.reader.name):
                        column.put(column.reader.of(batch), position + done)
            except RowError as error:
                raise error.located(*span.place(error.row, done)) from error
            done += batch.num_rows

    spans = [span for part in rows.spans(names) for span in part]
    with thread_pool() as readers:
        list(readers.map(read, spans, accumulate((span.rows or 0 for span in spans), initial=0)))


def _shape(rows: Dataset, view: ColumnReader, width_if_empty: int | None) -> tuple[int, ...]:
    type_ = view.type
    shape: list[int] = []
    while is_list(type_):
        size = getattr(type_, "list_size", None)
        if size is None:
            size = _first_length(rows, view, depth=len(shape)) or (not rows.count() and width_if_empty)
            if not size:
                raise DataError(
                    f"{rows.name}, column {view.name!r}: it holds no vector, so its width is unknown."
                )
        shape.append(size)
        type_ = plain_type(type_.value_type)
    return tuple(shape)


def _first_length(rows: Dataset, view: ColumnReader, depth: int) -> int:
    for lists in view.peek(rows):
        for _ in range(depth):
            lists = Ragged.of_lists(lists).entries
        if length := first_length(lists):
            return length
    return 0
