"""These functions take pandas, Polars and Arrow frames into a job, and give its output back as one."""

import sys
from typing import Any

import pyarrow as pa

from seqfeat.data.arrays import is_list
from seqfeat.errors import DataError, UsageError


def _library_of(frame: Any) -> str | None:
    """Return which of pandas, Polars and pyarrow a frame's class, or a base of it, comes from."""
    libraries = (kind.__module__.partition(".")[0] for kind in type(frame).__mro__)
    return next((each for each in libraries if each in ("pandas", "polars", "pyarrow")), None)


def check_same_type(frame: Any) -> None:
    """Raise unless a result can be given back as the kind of frame that `frame` is."""
    if _library_of(frame) is None:
        raise UsageError(f"same_type is for pandas, Polars and Arrow, and not for {type(frame).__name__}.")


def as_arrow_table(frame: Any, taker: str) -> pa.Table:
    """Return a frame or a batch as an Arrow table. `taker` is the function or key that it was given to."""
    if not hasattr(frame, "__arrow_c_stream__"):
        remedy = " Call its .collect() first." if hasattr(frame, "collect") else ""
        raise UsageError(
            f"{taker} takes an Arrow batch or table, or a data frame, not {type(frame).__name__}.{remedy}"
        )
    try:
        if _library_of(frame) != "pandas" or not hasattr(frame, "columns"):
            return frame if isinstance(frame, pa.Table) else pa.table(frame)
        # Left to itself, pyarrow keeps an index or not by its values, which differ from batch to batch.
        return pa.Table.from_pandas(frame, preserve_index=any(name is not None for name in frame.index.names))
    except (pa.ArrowException, ValueError) as error:
        cause = " ".join(map(str, error.args))
        raise DataError(f"the frame for {taker} cannot be made an Arrow table: {cause}") from error


def with_plain_lists(table: pa.Table, results: int) -> pa.Table:
    """Return a table whose last columns, the `results`, have no lists of a fixed size."""
    for index in range(table.num_columns - results, table.num_columns):
        type_ = _plain_lists(table.field(index).type)
        table = table.set_column(index, table.field(index).name, table.column(index).cast(type_))
    return table


def _plain_lists(type_: pa.DataType) -> pa.DataType:
    return pa.list_(_plain_lists(type_.value_type)) if is_list(type_) else type_


def as_arrow_like(frame: Any, table: pa.Table) -> pa.RecordBatch | pa.Table:
    """Return a table as a batch if `frame` is one."""
    if not isinstance(frame, pa.RecordBatch):
        return table
    batches = table.to_batches()
    if len(batches) == 1:
        return batches[0]
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def as_type_of(frame: Any, table: pa.Table, has_same_rows: bool) -> Any:
    """Return a table as the kind of frame that `frame` is. With the same rows, it gets the same index."""
    library = _library_of(frame)
    if library == "polars":
        return sys.modules[library].from_arrow(table)
    if library != "pandas":
        return as_arrow_like(frame, table)
    named = [name for name in frame.index.names if name in table.column_names and name not in frame.columns]
    result = table.to_pandas(integer_object_nulls=True)  # floats would round the integers beside a null
    for name in result.columns.intersection(frame.columns):
        if pa.types.is_integer(table[name].type) and frame[name].dtype.kind in "iu":
            result[name] = result[name].astype(frame[name].dtype)
    if has_same_rows:
        return result.drop(columns=named).set_axis(frame.index)
    return result.set_index(named) if named else result
