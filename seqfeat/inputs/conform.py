"""This module converts a part's batches to exactly the columns and types that all parts share."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import bare_rows, type_label
from seqfeat.data.schemas import ClashError, cast_lossless
from seqfeat.data.span import Encoded, Span, as_encoded
from seqfeat.errors import DataError
from seqfeat.storage.compression import reading


def without_columns(span: Span) -> Span:
    """Return a span that reads no columns, unless only reading can tell its number of rows."""
    if (rows := span.rows) is None:
        return span
    return replace(span, size=0, values=0, overhead=0, fetch=as_encoded(lambda *_: [bare_rows(rows)]))


class Conform(NamedTuple):
    """This step converts one part's rows to the shared schema."""

    file: str
    partitions: Mapping[str, str | None]  # the part's values of the partition columns
    schema: pa.Schema
    widest_files: Mapping[str, str]  # for each column, the file that decided its type

    def fetch(self, span: Span, batch_rows: int, threaded: bool) -> Iterator[Encoded]:
        """Fetch a span of the part, with this step added."""
        with reading(span.file):
            yield from (encoded.then(self) for encoded in span.fetch(batch_rows, threaded))

    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Return the rows with the columns and types of `schema`."""
        if rows.schema.equals(self.schema):
            return rows
        if not self.schema.names:
            return rows.select([])  # which keeps the number of rows
        stored = set(rows.schema.names)
        columns = [self._column(rows, stored, field) for field in self.schema]
        return pa.RecordBatch.from_arrays(columns, schema=self.schema)

    def _column(self, rows: pa.RecordBatch, stored: set[str], field: pa.Field) -> pa.Array:
        """Return one column in the shared type: as stored, from the partition's name, or else all null."""
        if field.name in stored:
            column = rows.column(field.name)
        elif (value := self.partitions.get(field.name)) is not None:
            column = _repeated(value, rows.num_rows)
        else:
            column = pa.nulls(rows.num_rows, field.type)
        try:
            return cast_lossless(column, field.type)
        except pa.ArrowException as error:
            widest = self.widest_files[field.name]
            cause = "other rows call" if widest == self.file else f"{widest} calls"
            raise DataError(
                f"{self.file}, column {field.name!r}: its {type_label(column.type)} values do not fit "
                f"{type_label(field.type)}, which {cause} for ({error}). {ClashError.remedy}"
            ) from error


def _repeated(text: str, count: int) -> pa.Array:
    data = text.encode()
    offsets = np.arange(count + 1) * len(data)
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data * count))
