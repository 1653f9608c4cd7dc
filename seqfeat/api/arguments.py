"""These functions turn the arrays and data frames that a caller passes into what features read."""

import math
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from seqfeat.context import spelt
from seqfeat.data.arrays import (
    BFLOAT16,
    Array,
    bare_rows,
    contiguous,
    is_number,
    is_text,
    leaf_type,
    map_leaves,
    plain_array,
    to_arrow,
    to_arrow_bool,
    wide_integers,
    widen_bfloat16,
)
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Ragged, Values
from seqfeat.errors import DataError, RowError, UsageError
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.edges import Endpoints
from seqfeat.inputs.load import IdColumn, NumberColumn, load_columns
from seqfeat.ops.scope import Scope
from seqfeat.options.declare import Options, declared
from seqfeat.options.spelling import as_arguments

_OWNER = "the call"
Some = TypeVar("Some", bound=Options)
Duration = str | timedelta
public = spelt(as_arguments)  # decorates a function, so that its messages name arguments and not flags


def options_from(kind: type[Some], arguments: Mapping[str, Any], **others: Any) -> Some:
    """Make options of `others` and of the arguments that have their names."""
    given = {name: value for name, value in arguments.items() if name in declared(kind)} | others
    for name, value in given.items():
        if declared(kind)[name].is_repeatable and isinstance(value, Iterable) and not isinstance(value, str):
            given[name] = tuple(value)
    return kind(**given)


def is_cupy(data: Any) -> bool:
    return type(data).__module__.partition(".")[0] == "cupy"


def converted(name: str, data: Any) -> Any:
    """Return an argument as an Arrow array, or as a NumPy or CuPy array of numbers."""
    if isinstance(data, str | bytes | Mapping | Set):
        raise UsageError(
            f"{name} must be an array or a list, with its rows in order, not a {type(data).__name__}."
        )
    if hasattr(data, "tocoo"):
        raise UsageError(
            f"{name} is a sparse matrix, which only a graph's edges may be. Pass its .toarray()."
        )
    try:
        if isinstance(data, pa.Array | pa.ChunkedArray):
            return plain_array(data)
        if hasattr(data, "__arrow_c_stream__"):
            return plain_array(pa.chunked_array(data))
        if isinstance(data, np.ma.MaskedArray):
            return pa.array(data.tolist(), _arrow_type(data.dtype, data.shape[1:]))
        if not is_cupy(data) and not hasattr(data, "__array__"):
            return _from_python(list(data))
        array = data if is_cupy(data) else np.asarray(data)
        if array.ndim == 0:
            raise TypeError("it is a single value")
        if array.dtype.kind == "M":
            return _nested(pa.array(_in_arrow_units(array).ravel()), array.shape)
        if array.dtype.name == "bfloat16" or array.dtype == BFLOAT16:
            return contiguous(array).view(BFLOAT16)
        if array.dtype.kind not in "biuf" or array.itemsize > 8:
            return _from_python(array.tolist())
        return contiguous(array, array.dtype.newbyteorder("="))
    except (TypeError, ValueError, OverflowError, pa.ArrowException) as error:
        raise UsageError(
            f"{name} is not an Arrow, NumPy or CuPy array, or a list that makes one: {error}"
        ) from error


def as_arrow(name: str, data: Any, offsets: Any = None) -> pa.Array:
    """Return an argument as an Arrow array, cut into lists if there are `offsets`."""
    if str(getattr(data, "dtype", "")).startswith("period"):
        raise UsageError(f"{name} holds periods. Convert them with .dt.to_timestamp().")
    array = converted(name, data.get() if is_cupy(data) else data)
    if isinstance(array, pa.Array) and pa.types.is_temporal(leaf_type(array.type)):
        array = _exact_times(name, data, array)
    if not isinstance(array, pa.Array):
        numbers = widen_bfloat16(array)
        flat = to_arrow_bool(numbers.ravel()) if numbers.dtype == np.bool_ else to_arrow(numbers)
        array = _nested(flat, array.shape)
    if offsets is None:
        return array
    return pa.LargeListArray.from_arrays(to_arrow(_checked_offsets(offsets, name, len(array))), array)


def _exact_times(name: str, data: Any, array: pa.Array) -> pa.Array:
    """Undo Arrow's conversion of Python times, which drops nanoseconds and hides mixed kinds."""
    if not isinstance(data, list | tuple) and getattr(data, "dtype", None) != np.dtype(object):
        return array
    rows = list(data)
    times = [each for row in rows if row is not None for each in (row if np.ndim(row) else [row])]
    times = [each for each in times if isinstance(each, date) and each == each]
    if len({(isinstance(each, datetime), getattr(each, "tzinfo", None) is None) for each in times}) > 1:
        raise DataError(f"{name} mixes dates, times with a time zone, and times with none. Use one kind.")
    if not any(getattr(each, "nanosecond", 0) for each in times):
        return array
    finest = map_leaves(pa.field("", array.type), lambda type_: pa.timestamp("ns", type_.tz))
    return pa.array(rows, finest.type, from_pandas=True)


def _in_arrow_units(times: Array) -> Array:
    unit = np.datetime_data(times.dtype)[0]
    return times.astype(f"M8[{'D' if unit in 'YMWD' else 's' if unit in 'hm' else unit}]")


def _nested(flat: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    for depth in range(len(shape) - 1, 0, -1):
        type_ = pa.list_(flat.type, shape[depth])
        flat = pa.Array.from_buffers(type_, math.prod(shape[:depth]), [None], children=[flat])
    return flat


def _from_python(values: list[Any]) -> pa.Array:
    """Convert a Python list to Arrow."""
    try:
        return pa.array(values)
    except OverflowError:  # pyarrow never guesses uint64
        is_nested = any(isinstance(value, list | tuple) for value in values)
        return pa.array(values, pa.list_(pa.uint64()) if is_nested else pa.uint64())


def _arrow_type(dtype: np.dtype[Any], shape: tuple[int, ...]) -> pa.DataType:
    type_ = pa.from_numpy_dtype(dtype)
    for size in reversed(shape):
        type_ = pa.list_(type_, size)
    return type_


class _Arguments(Scope):
    """This scope calls its columns arguments in messages."""

    def place_of(self, column: BoundColumn) -> str:
        return f"the argument {column.name!r}"


class Columns:
    """These are arguments with a row each, as one batch. NumPy and CuPy arrays count as earlier results."""

    def __init__(self, offsets: Any = None, **arguments: Any) -> None:
        self.arrays = {name: converted(name, data) for name, data in arguments.items() if data is not None}
        arrow = {name: array for name, array in self.arrays.items() if isinstance(array, pa.Array)}
        if offsets is not None and arrow:
            raise UsageError("offsets are for NumPy and CuPy arrays. Arrow has list arrays.")
        held = {
            name: _as_column(name, array, offsets) for name, array in self.arrays.items() if name not in arrow
        }
        lengths = {name: len(held[name][1] if name in held else array) for name, array in self.arrays.items()}
        if len(set(lengths.values())) > 1:
            each = ", ".join(f"{name} has {rows}" for name, rows in lengths.items())
            raise DataError(f"the arguments differ in their number of rows: {each}.")
        batch = pa.record_batch(arrow) if arrow else bare_rows(max(lengths.values()))
        self.scope = _Arguments(Dataset.of(_OWNER, batch))
        self.scope.computed = {name: BoundColumn((name,), type_) for name, (type_, _) in held.items()}
        self.batch = Batch(batch, columns={name: values for name, (_, values) in held.items()})


def _as_column(name: str, array: Array, offsets: Any) -> tuple[pa.DataType, Values]:
    """Return the Arrow type that a NumPy or CuPy array stands for, and the array as a column."""
    if array.dtype == BFLOAT16:
        raise UsageError(f"{name} is bfloat16, which only a table may be. Convert it to float32.")
    if array.ndim > (3 if offsets is None else 2):
        raise UsageError(f"{name} has {array.ndim} dimensions, more than a sequence of vectors in each row.")
    if offsets is not None:
        bounds = _checked_offsets(offsets, name, len(array))
    elif array.ndim == 3:
        bounds = np.arange(len(array) + 1) * array.shape[1]
        array = array.reshape(bounds[-1], array.shape[2])
    else:
        return _arrow_type(array.dtype, array.shape[1:]), array
    entries = array if array.ndim == 2 else array[:, None]
    return pa.list_(_arrow_type(array.dtype, array.shape[1:])), Ragged(bounds, entries)


def _checked_offsets(offsets: Any, name: str, entries: int) -> Array:
    """Return offsets as int64 on the host, and raise unless they cover the entries in order."""
    bounds = np.asarray(offsets.get() if is_cupy(offsets) else offsets)
    if bounds.ndim == 1 and len(bounds) and bounds.dtype.kind in "iu":
        bounds = bounds.astype(np.int64)
        if (bounds[0], bounds[-1]) == (0, entries) and (np.diff(bounds) >= 0).all():
            return bounds
    raise DataError(f"offsets must be integers that rise from 0 to {entries}, which is the length of {name}.")


def as_tensors(name: str, data: Any) -> Array:
    """Return an argument as one array of numbers, which must have the same shape in every row."""
    array = converted(name, data)
    if not isinstance(array, pa.Array):
        return contiguous(array)
    if not is_number(leaf_type(array.type)):
        remedy = (
            " For a data frame, pass its numbers with .to_numpy(), and any ids separately as keys."
            if pa.types.is_struct(array.type)
            else ""
        )
        raise DataError(f"{name} is {array.type}, but must hold numbers.{remedy}")
    rows = Dataset.of(_OWNER, pa.record_batch({name: array}))
    column = NumberColumn(rows, ColumnReader.whole(rows, name), "it is null.", width_if_empty=1)
    load_columns(rows, [column])
    return column.matrix.reshape(len(array), *column.shape)


def as_ids(name: str, data: Any) -> tuple[Endpoints, pa.DataType]:
    """Return an argument that has one id in each row, and the ids' type."""
    array = converted(name, data)
    is_arrow = isinstance(array, pa.Array)
    type_ = array.type if is_arrow else _arrow_type(array.dtype, array.shape[1:])
    if len(array) == 0 and not is_text(type_):
        return Endpoints(np.zeros(0, np.int64)), pa.null()
    if not (pa.types.is_integer(type_) or is_text(type_) or pa.types.is_null(type_)):
        raise DataError(f"{name} is {type_}, but must hold one id in each row: an integer or a string.")
    if not is_arrow:
        return Endpoints(wide_integers(array)), type_
    rows = Dataset.of(_OWNER, pa.record_batch({name: array}))
    column = IdColumn(rows, ColumnReader.whole(rows, name), if_null=None)
    load_columns(rows, [column])
    return Endpoints(column.ids(), column.nulls), type_


@contextmanager
def map_errors_to_arguments() -> Iterator[None]:
    """Turn an error about a row into one that names the call in place of a file."""
    try:
        yield
    except RowError as error:
        raise error.located(_OWNER, error.row) from None
