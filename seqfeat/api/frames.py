"""These functions convert Arrow batches and data frames on their way in and out of `Job.transform`."""

from typing import Any

import pyarrow as pa

from seqfeat.data.arrays import is_list
from seqfeat.errors import DataError, UsageError
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.dataset import Dataset


def as_rows(frame: Any, options: TextOptions) -> Dataset:
    """Wrap an Arrow batch or table, or a data frame, as a dataset."""
    if not hasattr(frame, "__arrow_c_stream__"):
        raise UsageError(
            f"transform takes an Arrow batch or table, or a data frame, not {type(frame).__name__}."
        )
    try:
        table = _as_table(frame)
    except pa.ArrowException as error:
        raise DataError(
            f"the batch cannot be made an Arrow table: {' '.join(map(str, error.args))}"
        ) from error
    return Dataset.of("the batch", table, options)


def _as_table(frame: Any) -> pa.Table:
    if type(frame).__module__.partition(".")[0] != "pandas":
        return frame if isinstance(frame, pa.Table) else pa.table(frame)
    # Left to itself, pyarrow keeps an index or not by its values, which differ from batch to batch.
    return pa.Table.from_pandas(frame, preserve_index=any(name is not None for name in frame.index.names))


def shaped_like(frame: Any, table: pa.Table, plain_results: int) -> pa.RecordBatch | pa.Table:
    """Return a batch if `frame` is one, and else a table. The last `plain_results` become plain lists."""
    for index in range(table.num_columns - plain_results, table.num_columns):
        type_ = _plain_lists(table.field(index).type)
        table = table.set_column(
            index, pa.field(table.field(index).name, type_), table.column(index).cast(type_)
        )
    if not isinstance(frame, pa.RecordBatch):
        return table
    batches = table.to_batches()
    if len(batches) == 1:
        return batches[0]
    return pa.record_batch([column.combine_chunks() for column in table.columns], schema=table.schema)


def _plain_lists(type_: pa.DataType) -> pa.DataType:
    return pa.list_(_plain_lists(type_.value_type)) if is_list(type_) else type_
