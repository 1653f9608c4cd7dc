"""This module loads whole columns into arrays on all threads, for tables, edges and events."""

import copy
import math
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from seqfeat.context import thread_pool
from seqfeat.data.arrays import (
    Array,
    Texts,
    as_numpy,
    buffer_view,
    is_gathered_by_numpy,
    is_text,
    leaf_type,
    numpy_type,
    texts_of_arrays,
    valid_mask,
)
from seqfeat.data.ragged import Ragged, as_float_array, flattened
from seqfeat.data.span import Span
from seqfeat.data.whole_numbers import mixed_signs_error
from seqfeat.errors import RowError, in_column
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.storage.limits import check_fits, check_width


class IdColumn:
    """This class collects a column of ids. Nulls raise the error `if_null`, or else go into `nulls`."""

    def __init__(self, dataset: Dataset, reader: ColumnReader, if_null: str | None) -> None:
        self.reader, self._dataset, self.if_null = reader, dataset, if_null

    def begin(self, count: int) -> None:
        """Make room for `count` rows."""
        reader = self.reader
        self.nulls: list[Array] = []
        check_fits(reader.label(self._dataset), 8 * count)
        self._texts: dict[int, pa.Array] | None = {} if is_text(reader.type) else None  # by position
        self._integers = np.zeros(0 if is_text(reader.type) else count, np.int64)
        self._is_unsigned = reader.type == pa.uint64()
        self._negatives: list[int] = []

    def put(self, array: pa.Array, position: int) -> None:
        """Store a batch of ids whose first is at `position`."""
        if self._texts is not None:
            self._texts[position] = array if is_text(array.type) else array.cast(pa.string())
        elif array.null_count < len(array):
            self._integers[position : position + len(array)] = as_numpy(array)
            if array.type == pa.uint64():
                self._is_unsigned = True
            elif self.reader.casts:  # which may choose int64 for one batch and uint64 for another
                negatives = np.flatnonzero(valid_mask(array) & (as_numpy(array) < 0))
                self._negatives += (position + negatives[:1]).tolist()

    def ids(self) -> Array | Texts:
        """Return all the ids, or raise if no one integer type holds them."""
        if self._texts is not None:
            return texts_of_arrays([array for _, array in sorted(self._texts.items())])
        if self._is_unsigned and self._negatives:
            raise mixed_signs_error(0).located(*self._dataset.locate(min(self._negatives)))
        return self._integers.view(np.uint64) if self._is_unsigned else self._integers


class NumberColumn:
    """This class collects numbers or tensors of one shape as a matrix. Nulls are treated as in `IdColumn`."""

    def __init__(
        self, dataset: Dataset, reader: ColumnReader, if_null: str | None, width_if_empty: int | None = None
    ) -> None:
        self.reader, self.if_null, self._place = reader, if_null, reader.label(dataset)
        self.shape = reader.shape(dataset, width_if_empty)
        number = leaf_type(reader.type)
        self._is_exact = pa.types.is_integer(number) or pa.types.is_floating(number)
        converted = np.dtype(np.uint8 if number == pa.bool_() else np.float64)
        dtype = numpy_type(number) if self._is_exact else converted
        check_width(self._place, width := math.prod(self.shape))
        self.matrix = np.empty((0, width), dtype)

    def begin(self, count: int) -> None:
        """Make room for `count` rows."""
        self.nulls: list[Array] = []
        check_fits(self._place, count * self.matrix.shape[1] * self.matrix.itemsize)
        self.matrix = np.empty((count, self.matrix.shape[1]), self.matrix.dtype)

    def put(self, array: pa.Array, position: int) -> None:
        """Store a batch of values whose first is at `position`. A null becomes zeros."""
        own = self.matrix[position : position + len(array)]
        if array.null_count:
            is_value = valid_mask(array)
            own[~is_value], some = 0, Ragged.of_singles(array).where(is_value)
            if len(some.entries):
                with some.map_errors_to_rows():
                    own[is_value] = self._to_matrix(some.entries)
        elif len(array) == len(self.matrix):  # no copy, so that a mapped file stays mapped
            self.matrix = self._to_matrix(array).astype(self.matrix.dtype, copy=False)
        else:
            own[:] = self._to_matrix(array)

    def _to_matrix(self, array: pa.Array) -> Array:
        flat = flattened(array, self.shape) if self.shape else array
        numbers = as_numpy(flat) if self._is_exact else as_float_array(flat)
        return numbers.reshape(len(array), self.matrix.shape[1])


class ArrowValues:
    """This class collects a column of any type, with its nulls in their places."""

    if_null = None

    def __init__(self, reader: ColumnReader) -> None:
        self.reader = reader
        self._type = pa.large_string() if is_text(reader.type) else reader.type  # all may pass 2 GB together

    def begin(self, count: int) -> None:
        self.nulls: list[Array] = []
        self._arrays: dict[int, pa.Array] = {}  # by position

    def put(self, array: pa.Array, position: int) -> None:
        self._arrays[position] = array if array.type == self._type else array.cast(self._type)

    def array(self) -> pa.Array:
        arrays, self._arrays = [array for _, array in sorted(self._arrays.items())], {}
        if len(arrays) > 1 and all(map(is_gathered_by_numpy, arrays)):  # whose arrays can spill to disk
            words = np.concatenate([buffer_view(each, 1, f"u{self._type.byte_width}") for each in arrays])
            return pa.Array.from_buffers(self._type, len(words), [None, pa.py_buffer(words)])
        return pa.concat_arrays(arrays or [pa.nulls(0, self._type)])


AnyColumn = IdColumn | NumberColumn | ArrowValues
Column = TypeVar("Column", bound=AnyColumn)
Read = TypeVar("Read")


def stored_names(columns: Sequence[AnyColumn]) -> list[str]:
    """Return the dataset's columns that must be read to fill `columns`."""
    return list(dict.fromkeys(name for column in columns for name in column.reader.all_stored))


def filled(column: Column, rows: pa.Table | pa.RecordBatch) -> Column:
    """Return a copy of a column that holds only some rows, for a caller that streams."""
    own = copy.copy(column)
    own.begin(rows.num_rows)
    _put(own, rows, 0)
    return own


def _put(column: AnyColumn, rows: pa.Table | pa.RecordBatch, position: int) -> None:
    if not rows.num_rows:
        return
    with in_column(column.reader.name):
        array = column.reader.read(rows)
        if array.null_count:
            nulls = np.flatnonzero(~valid_mask(array))
            if column.if_null:
                raise RowError(int(nulls[0]), column.if_null)
            column.nulls.append(position + nulls)
        column.put(array, position)


def load_columns(dataset: Dataset, columns: Sequence[AnyColumn]) -> None:
    """Fill the columns from a dataset that is `counted`, in one pass."""
    for column in columns:
        column.begin(dataset.count())

    def read(span: Span, position: int) -> None:
        done = 0
        for batch in span.read():
            try:
                for column in columns:
                    _put(column, batch, position + done)
            except RowError as error:
                raise error.located(*span.place(error.row, done)) from error
            done += batch.num_rows

    spans = list(chain(*dataset.spans(stored_names(columns))))
    with thread_pool() as pool:
        list(pool.map(read, spans, accumulate((span.rows or 0 for span in spans), initial=0)))


class RowReader(NamedTuple, Generic[Read]):
    """A row reader turns some rows of a dataset, which have the columns `stored`, into arrays."""

    stored: list[str]
    read: Callable[[pa.Table], Read]
