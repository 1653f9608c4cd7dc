"""`arith` combines two sequences position by position, or a sequence with one entry or one number."""

import functools
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqfeat.backends.base import Backend
from seqfeat.backends.reduction import PRODUCTS, Operand
from seqfeat.context import warn
from seqfeat.data.arrays import Array, first_true, is_list, spread, valid_mask
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Ragged, Values
from seqfeat.errors import DataError, RowError
from seqfeat.inputs.bound import BoundColumn, SequenceColumn
from seqfeat.ops.feature import Counts, Feature, Result, StartedFeature
from seqfeat.ops.rounding import RoundingWatch
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import entry_type, read_without_nulls, value_sequences, vector_width
from seqfeat.options.arith import ArithOptions


class Arith(Feature):
    """This feature computes `x OPERATION y` in x's shape, or one number for each of x's vectors."""

    def __init__(self, options: ArithOptions, scope: Scope) -> None:
        self._options, self._is_product = options, options.operation in PRODUCTS
        columns = [scope.as_numbers(scope.find_one(options.x, "--x"))]
        if options.y is not None:
            y = scope.as_numbers(scope.find_one(options.y, "--y"))
            columns = [_typed_like(columns[0], y, scope), _typed_like(y, columns[0], scope)]
        self.inputs = _sequences(columns, options, scope)
        self._x, self._y = self.inputs[0], self.inputs[1] if options.y is not None else None
        x, suffix = self._x.column, "_".join([options.operation, *(each.name for each in columns[1:])])
        dtype = options.result_type(any(each.is_float64 for each in self.inputs))
        self._result = self._result_column(options.result_name(x.name, suffix), dtype)
        size = x.size if self._result.is_list else None
        if size and self._is_product:
            width = self._x.width or 1
            size = size._replace(growth=size.growth / width, per_row=size.per_row / width)
        self.results = [Result(self._result, x.name, size)]
        self.counts = Counts(options.op, [x.name])
        is_whole = options.scalar is None or options.scalar % 1 == 0
        self._watch = RoundingWatch.of(columns, options.dtype) if is_whole else None
        self._warn_of_likely_mistakes(scope)

    def start(self, backend: Backend) -> StartedFeature:
        return StartedFeature(functools.partial(self._compute, backend))

    def _result_column(self, name: str, dtype: str) -> ResultColumn:
        """Describe the result, which has x's shape but for the vectors that a product reduces."""
        type_, width = self._x.column.type, self._x.width
        if pa.types.is_fixed_size_list(type_) and not is_list(entry_type(type_)):
            numbers = type_.list_size // (width or 1)
            return ResultColumn(
                name, dtype, (numbers if numbers > 1 else None) if self._is_product else type_.list_size
            )
        has_vectors = is_list(entry_type(type_)) and not self._is_product
        return ResultColumn(name, dtype, width if has_vectors else None, is_list(type_))

    def _warn_of_likely_mistakes(self, scope: Scope) -> None:
        x, y = self._x, self._y
        if self._is_product and x.is_list and x.width is None:
            warn(
                f"each number in the lists of {x.name!r} was taken as a vector of its own. "
                "If a list is one vector, give its width with --dim."
            )
        if y is None or self._options.broadcast:
            return
        if (self._result.is_list and not y.is_list) or _looks_like_broadcast(x, y, scope):
            warn(
                f"{y.name!r} is a sequence of one, so it meets only the first entry of {x.name!r}. "
                "With --broadcast, it would meet every entry."
            )

    def _compute(self, backend: Backend, batch: Batch) -> list[Values]:
        """Pair each entry of x with its entry of y, and combine them."""
        result, width = self._result, self._result.values_per_row
        if not result.is_list and (row := _first_null_row(self._x.read(batch))) is not None:
            raise RowError(row, "the row is null, and a dense result cannot be.", self._x.name)
        x = read_without_nulls(self._x, batch)
        right = self._right(backend, x, batch)
        self.counts.add(batch, [len(x.entries), 0, int((x.lengths == 0).sum())])

        combine = functools.partial(backend.combine, self._options.operation, Operand(x.entries), right)
        values = combine(result.dtype)
        if self._watch:
            self._watch.check([x.entries, right.values], [values], lambda: [combine("float64")])
        if not result.is_list:
            return [values.reshape(len(batch), width)]
        offsets = x.offsets.astype(np.int64) * (values.shape[1] // width)
        return [Ragged(offsets, values.reshape(values.size // width, width))]

    def _right(self, backend: Backend, x: Ragged[Array], batch: Batch) -> Operand:
        """Return the right operand of each of x's entries."""
        if self._y is None:
            scalar = backend.xp.full((1, 1), self._options.scalar, np.float64)
            return Operand(scalar, backend.xp.zeros(len(x.entries), np.int64))
        y = self._y.read(batch)
        if y.valid is not None:
            y = read_without_nulls(self._y, batch) if self._y.is_list else y.where(y.valid)
        if not self._options.broadcast:
            return Operand(y.entries, _partners(x, y))
        if (row := first_true(y.lengths != 1)) is not None:
            length = int(y.lengths[row])
            remedy = f" If they are one vector, give --dim {length}." * (length > 1 and self._y.width is None)
            raise RowError(row, f"--broadcast needs one entry, and there are {length}.{remedy}", self._y.name)
        return Operand(y.entries, spread(backend.xp.arange(len(y)), x.offsets))


def _sequences(columns: list[BoundColumn], options: ArithOptions, scope: Scope) -> list[SequenceColumn]:
    """Declare x and any y as sequences of one width. Only --broadcast lets y be numbers beside vectors."""
    widths = [options.dim or vector_width(column, scope) for column in columns]
    width, cut_by = next(filter(None, widths), 1), "--dim" if options.dim else None
    x = value_sequences(columns[0], width, cut_by)
    if len(columns) == 1:
        return [x]
    is_one_number = options.broadcast and not is_list(columns[1].type)
    y = value_sequences(columns[1], width, None if is_one_number else cut_by)
    # Where both hold vectors, a width that differs is found in its row.
    if (x.width or 1) != (y.width or 1) and not (options.broadcast and y.width is None):
        numbers, vectors = (x, y) if x.width is None else (y, x)
        remedy = " If one number is to meet every dimension, pass --broadcast." * (numbers is y)
        raise DataError(
            f"{scope.place_of(numbers.column)}: every row holds plain numbers, but {vectors.name!r} holds "
            f"vectors of {width}. If the numbers are such vectors, give --dim {width}.{remedy}"
        )
    return [x, y]


def _looks_like_broadcast(x: SequenceColumn, y: SequenceColumn, scope: Scope) -> bool:
    """Return whether, in the first rows, y always has one entry and x has more."""

    def entries(wanted: SequenceColumn) -> set[int]:
        first = next(scope.peek(wanted.column), None) if is_list(wanted.column.type) else None
        if first is None or not wanted.is_list:
            return set() if wanted.is_list else {1}
        lengths = Ragged.of_lists(first).lengths[valid_mask(first)]
        return set((lengths // (wanted.width or 1) if wanted.cut_by else lengths).tolist())

    return entries(y) == {1} and max(entries(x), default=0) > 1


def _first_null_row(dense: Ragged[Array]) -> int | None:
    """Return the first null row of a column whose other rows all have one size, or None."""
    is_null = dense.lengths == 0
    if dense.valid is not None and len(dense.valid) == len(dense):
        is_null |= ~dense.valid
    return first_true(is_null)


def _typed_like(column: BoundColumn, other: BoundColumn, scope: Scope) -> BoundColumn:
    """Treat lists of no type, as pandas saves all-empty ones, as lists of vectors like `other`'s."""
    is_untyped = is_list(column.type) and pa.types.is_null(entry_type(column.type))
    if is_untyped and (width := vector_width(other, scope)):
        return replace(column, type=pa.list_(pa.list_(pa.float32(), width)))
    return column


def _partners(x: Ragged[Array], y: Ragged[Array]) -> Array | None:
    """Return y's entry for each of x's, or -1 past y's end. Return None if they pair off in order."""
    if not (x.offsets != y.offsets).any():
        return None
    partners = np.arange(len(x.entries), like=x.offsets) + spread(y.starts - x.starts, x.offsets)
    return np.where(partners < spread(y.ends, x.offsets), partners, -1)
