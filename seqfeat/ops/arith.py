"""`arith`: two sequences, position by position."""

import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqfeat.backends.interface import Backend, Operand
from seqfeat.context import warn
from seqfeat.data.arrays import Array, is_list, valid_mask
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Lists, Ragged, Values
from seqfeat.errors import DataError, RowError, in_column
from seqfeat.ops.columns import Batch, BoundColumn, Scope
from seqfeat.ops.feature import Counts, Device, Feature, Result, StartedFeature
from seqfeat.ops.sequences import Sequences, entry_type, value_sequences, vector_width
from seqfeat.options.arith import ArithOptions


class Arith(Feature):
    def __init__(self, options: ArithOptions, scope: Scope) -> None:
        self._operation = options.operation
        x, y = scope.find_one(options.x, "--x"), scope.find_one(options.y, "--y")
        self.reads = x, y = scope.as_numbers(x), scope.as_numbers(y)
        x, y = _typed_like(x, y, scope), _typed_like(y, x, scope)
        widths = [options.dim or vector_width(column, scope) for column in (x, y)]
        width = next(filter(None, widths), 1)
        self._x, self._y = (value_sequences(each, width, options.dim is not None) for each in (x, y))
        # Where both hold vectors, a width that differs is found in its row.
        if (self._x.width or 1) != (self._y.width or 1):
            numbers, vectors = (x, y) if self._x.width is None else (y, x)
            raise DataError(
                f"{scope.place_of(numbers)}: every row holds plain numbers, but {vectors.name!r} holds "
                f"vectors of {width}. If the numbers are such vectors, give --dim {width}."
            )
        name = options.result_name(x.name, f"{options.operation}_{y.name}")
        dtype = options.result_type(self._x.is_float64 or self._y.is_float64)
        if is_list(entry_type(x.type)):
            self._result = ResultColumn(name, dtype, width, is_list=True)
        elif pa.types.is_fixed_size_list(x.type):
            self._result = ResultColumn(name, dtype, x.type.list_size)
        else:
            self._result = ResultColumn(name, dtype, is_list=is_list(x.type))
        self.results = [Result(self._result, x.name, x.size if self._result.is_list else None)]
        self.counts = Counts(options.op, [x.name])
        if self._result.is_list and _is_single(self._y):
            warn(f"{y.name!r} is a sequence of one, so it meets only the first entry of {x.name!r}.")

    def start(self, device: Device, resident: bool) -> StartedFeature:
        return StartedFeature(functools.partial(self._compute, device.for_chunks))

    def _compute(self, backend: Backend, frame: Batch) -> list[Values]:
        with in_column(self._x.column.name):
            stored = self._x.column.of(frame)
            if not self._result.is_list and stored.null_count:
                raise RowError(
                    int(valid_mask(stored).argmin()), "the row is null, and a dense result cannot be."
                )
            x = self._x.split(stored)
            left = Operand(self._x.vectors(x))
        with in_column(self._y.column.name):
            y = self._y.of(frame)
            if _is_single(self._y) and y.entries.null_count:
                y = y.where(valid_mask(y.entries))
            right = Operand(self._y.vectors(y), _partners(x, y))
        self.counts.add(frame, [len(left.values), 0, int((x.lengths == 0).sum())])
        values = backend.combine(self._operation, left, right, self._result.dtype)
        if not self._result.is_list:
            return [values.reshape(len(frame), self._result.values_per_row)]
        entries_per_vector = values.shape[1] // self._result.values_per_row
        return [Lists(x.packed_offsets * entries_per_vector, values.reshape(-1, self._result.values_per_row))]


def _typed_like(column: BoundColumn, other: BoundColumn, scope: Scope) -> BoundColumn:
    """Lists that are all empty may come with no type, as from pandas. They fit vectors as well as numbers."""
    is_untyped = is_list(column.type) and pa.types.is_null(entry_type(column.type))
    if is_untyped and (width := vector_width(other, scope)):
        return replace(column, type=pa.list_(pa.list_(pa.float32(), width)))
    return column


def _is_single(sequences: Sequences) -> bool:
    return bool(sequences.split == Ragged.of_singles)


def _partners(x: Ragged, y: Ragged) -> Array | None:
    """For each of x's entries, y's at the same position or -1. None where they pair off in turn."""
    lengths = x.lengths
    if np.array_equal(lengths, y.lengths):
        return None
    partners: Array = np.arange(len(x.entries)) + np.repeat(y.starts - x.starts, lengths)
    partners[partners >= np.repeat(y.ends, lengths)] = -1
    return partners
