"""A part's batches, with exactly the columns and types that all parts share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import type_label
from seqfeat.data.schemas import ClashError, cast_lossless
from seqfeat.data.span import Span
from seqfeat.errors import DataError
from seqfeat.formats.memory import bare_rows
from seqfeat.inputs.discovery import Part
from seqfeat.storage.compression import reading


class SharedSchema(NamedTuple):
    schema: pa.Schema
    widest_files: Mapping[str, str]  # by column, the one that gave it its type


def without_columns(span: Span) -> Span:
    """Where only reading tells the number of rows, some column must still be read."""
    rows = span.rows
    return (
        span
        if rows is None
        else replace(span, size=0, values=0, overhead=0, read=lambda *_: iter([bare_rows(rows)]))
    )


def read_conformed(
    span: Span, part: Part, shared: SharedSchema, batch_rows: int, threaded: bool
) -> Iterator[pa.RecordBatch]:
    with reading(span.file):
        yield from (conformed(batch, span.file, part, shared) for batch in span.read(batch_rows, threaded))


def conformed(batch: pa.RecordBatch, file: str, part: Part, shared: SharedSchema) -> pa.RecordBatch:
    schema = shared.schema
    if batch.schema.equals(schema):
        return batch
    if not schema.names:
        return batch.select([])  # which keeps the number of rows
    stored, columns = set(batch.schema.names), []
    for field in schema:
        if field.name in stored:
            column = batch.column(field.name)
        elif (value := part.partitions.get(field.name)) is not None:
            column = _repeated(value, batch.num_rows)
        else:
            column = pa.nulls(batch.num_rows, field.type)
        try:
            columns.append(cast_lossless(column, field.type))
        except pa.ArrowException as error:
            widest = shared.widest_files[field.name]
            cause = "other rows call" if widest == file else f"{widest} calls"
            raise DataError(
                f"{file}, column {field.name!r}: its {type_label(column.type)} values do not fit "
                f"{type_label(field.type)}, which {cause} for ({error}). {ClashError.remedy}"
            ) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _repeated(text: str, count: int) -> pa.Array:
    data = text.encode()
    offsets = np.arange(count + 1) * len(data)
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data * count))
