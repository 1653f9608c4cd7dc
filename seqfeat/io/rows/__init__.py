"""The one way in for rows: many parts, seen through one schema."""

import functools
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from seqfeat.arrays import map_leaves
from seqfeat.errors import DataError, UsageError
from seqfeat.io.rows import ipc
from seqfeat.io.rows.memory import MemoryReader, bare_rows
from seqfeat.io.rows.parquet import ParquetReader
from seqfeat.io.rows.parts import ONLY_PART, Part, find_parts
from seqfeat.io.rows.range_index import with_range_index
from seqfeat.io.rows.reader import BATCH_ROWS, Reader, Span, reading

__all__ = ["ROW_MAGICS", "OtherFormatError", "Rows", "Span", "leading_bytes"]

_PARQUET_MAGIC = b"PAR1"
ROW_MAGICS = (_PARQUET_MAGIC, ipc.FILE_MAGIC, ipc.STREAM_MAGIC)


class OtherFormatError(DataError):
    """A file is in none of the formats of rows."""


class Rows:
    def __init__(self, name: str, parts: list[Part], readers: list[Reader], files: list[Path]) -> None:
        self.name, self.parts, self._readers, self.files = name, parts, readers, files
        # Parts nearly always share one schema, so each is looked at once.
        self._schemas: list[Reader] = []
        for reader in self._readers:
            if not any(reader.schema.equals(seen.schema) for seen in self._schemas):
                _refuse_repeated_names(reader)
                self._schemas.append(reader)
        stored = dict.fromkeys(name for reader in self._schemas for name in reader.schema.names)
        partitions = dict.fromkeys(name for part in self.parts for name in part.partitions)
        self.partition_names = [name for name in partitions if name not in stored]
        self.names = [*stored, *self.partition_names]

    @classmethod
    def open(cls, inputs: Sequence[str], unnamed_index: bool = False) -> Self:
        """`unnamed_index` asks for a pandas range index as a column even where it has no name."""
        if "-" not in inputs:
            parts = find_parts(inputs)
            readers = [_open(part.path, unnamed_index) for part in parts]
            name = inputs[0] if len(inputs) == 1 else f"{inputs[0]} and {len(inputs) - 1} more"
            return cls(name, parts, readers, [part.path for part in parts])
        if len(inputs) > 1:
            raise UsageError("'-' (standard input) must be the only INPUT.")
        reader = _open_standard_input()
        return cls(reader.name, [ONLY_PART], [reader], [Path("/dev/stdin")])  # which may lead to a file

    @classmethod
    def in_memory(cls, reader: MemoryReader) -> Self:
        return cls(reader.name, [ONLY_PART], [reader], [])

    @classmethod
    def of(cls, name: str, rows: pa.Table | pa.RecordBatch) -> Self:
        batches = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
        return cls.in_memory(MemoryReader.of(name, rows.schema, batches))

    def counted(self) -> Self:
        """The same rows, with their number known. Arrow input is held in memory for that, or mapped."""
        return type(self)(self.name, self.parts, [_counted(reader) for reader in self._readers], self.files)

    def count(self) -> int:
        """Of rows that are `counted`."""
        return sum(self._counts)

    def locate(self, position: int) -> tuple[str, int]:
        """The file of one of the rows that are `counted`, and its row there."""
        for reader, count in zip(self._readers, self._counts, strict=True):
            if position < count:
                return reader.name, position
            position -= count
        raise IndexError(position)

    @functools.cached_property
    def _counts(self) -> list[int]:
        return [sum(span.rows or 0 for span in reader.spans([])) for reader in self._readers]

    def field(self, name: str) -> pa.Field:
        """A type that holds the column's values from every part."""
        if name in self.partition_names:
            return pa.field(name, pa.string())
        holders = [reader for reader in self._schemas if reader.schema.get_field_index(name) >= 0]
        field = holders[0].schema.field(name)
        for reader in holders[1:]:
            other = reader.schema.field(name)
            if (common := _common_field(field, other)) is None:
                raise DataError(
                    f"column {name!r} is {field.type} in {holders[0].name} but {other.type} in "
                    f"{reader.name}. Rewrite one of them, or --drop the column."
                )
            field = common
        field = map_leaves(field, self._writable_dictionary)
        return field if len(holders) == len(self._schemas) else field.with_nullable(True)

    def _writable_dictionary(self, type_: pa.DataType) -> pa.DataType:
        if not pa.types.is_dictionary(type_):
            return type_
        # Each part has a dictionary of its own, and together they can outgrow pandas' 8-bit indices.
        is_narrow = len(self.parts) > 1 and type_.index_type.bit_width < 32
        # Polars' categories are string views, which pyarrow can neither decode nor write.
        values = pa.large_string() if type_.value_type == pa.string_view() else type_.value_type
        return pa.dictionary(pa.int32() if is_narrow else type_.index_type, values, type_.ordered)

    def require_in_every_part(self, path: Sequence[str]) -> None:
        """A kept column may be absent from some parts, but one that a result depends on may not."""
        for reader in [] if path[0] in self.partition_names else self._schemas:
            holder = reader.schema
            for name in path:
                if not isinstance(holder, pa.Schema | pa.StructType):
                    break  # a column of nulls
                if holder.get_field_index(name) < 0:
                    raise DataError(f"{reader.name} has no column {'.'.join(path)!r}, though other parts do.")
                holder = holder.field(name).type

    def spans(self, names: Sequence[str]) -> list[list[Span]]:
        """For each part. Every batch has exactly the columns `names`, each of the type that `field` gives."""
        schema = pa.schema(map(self.field, names))
        spans = []
        for part, reader in zip(self.parts, self._readers, strict=True):
            stored = set(reader.schema.names)
            wanted = [name for name in names if name in stored]
            own = (
                reader.spans(wanted)
                if wanted
                else list(map(_without_columns, reader.spans(reader.schema.names[:1])))
            )
            spans.append([replace(span, read=functools.partial(_read, span, part, schema)) for span in own])
        return spans

    def peek(self, name: str) -> Iterator[pa.RecordBatch]:
        """One column's batches from the start. Even from a pipe, they will be read again."""
        schema = pa.schema([self.field(name)])
        for part, reader in zip(self.parts, self._readers, strict=True):
            with reading(reader.name):
                yield from (_conform(batch, reader.name, part, schema) for batch in reader.peek(name))


def leading_bytes(path: Path) -> bytes:
    """Enough to tell the format, which a name does not."""
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is not a regular file. To read from a pipe, send an Arrow stream to '-'.")
    with reading(str(path)), path.open("rb") as file:
        return file.read(16)


def _open(path: Path, unnamed_index: bool) -> Reader:
    magic = leading_bytes(path)
    with reading(str(path)):
        if magic.startswith(_PARQUET_MAGIC):
            return with_range_index(ParquetReader(path), unnamed_index)
        if magic.startswith((ipc.FILE_MAGIC, ipc.STREAM_MAGIC)):
            reader = ipc.IpcFileReader(path, is_stream=magic.startswith(ipc.STREAM_MAGIC))
            return with_range_index(reader, unnamed_index)
    raise (
        OtherFormatError(f"{path} is neither Parquet nor Arrow.") if magic else DataError(f"{path} is empty.")
    )


def _counted(reader: Reader) -> Reader:
    if all(span.rows is not None for span in reader.spans([])):
        return reader
    with reading(reader.name):
        spans = reader.spans(reader.schema.names)
        batches = [batch for span in spans for batch in span.read(BATCH_ROWS, True)]
    return MemoryReader.of(reader.name, reader.schema, batches)


def _open_standard_input() -> Reader:
    if sys.stdin.isatty():
        raise UsageError("'-' reads an Arrow IPC stream from standard input, which is a terminal.")
    try:
        return ipc.PipeReader(sys.stdin.buffer)
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            "standard input is empty, or is not an Arrow IPC stream. Pass a file by its path."
        ) from error


def _refuse_repeated_names(reader: Reader) -> None:
    for name, count in Counter(reader.schema.names).items():
        if count > 1:
            raise DataError(f"{reader.name} has {count} columns named {name!r}.")


def _common_field(one: pa.Field, other: pa.Field) -> pa.Field | None:
    schemas = [pa.schema([one]), pa.schema([other])]
    try:
        common = pa.unify_schemas(schemas, promote_options="permissive").field(0)
    except pa.ArrowException:
        return None
    # Arrow checks every other cast for loss, but rounds a decimal to a float in silence.
    return common if _count_decimals(common) >= max(_count_decimals(one), _count_decimals(other)) else None


def _count_decimals(field: pa.Field) -> int:
    if pa.types.is_decimal(field.type):
        return 1
    return sum(_count_decimals(field.type.field(index)) for index in range(field.type.num_fields))


def _without_columns(span: Span) -> Span:
    """Where only reading tells the number of rows, some column must still be read."""
    rows = span.rows
    return span if rows is None else replace(span, size=0, values=0, read=lambda *_: iter([bare_rows(rows)]))


def _read(
    span: Span, part: Part, schema: pa.Schema, batch_rows: int, threaded: bool
) -> Iterator[pa.RecordBatch]:
    with reading(span.file):
        yield from (_conform(batch, span.file, part, schema) for batch in span.read(batch_rows, threaded))


def _conform(batch: pa.RecordBatch, file: str, part: Part, schema: pa.Schema) -> pa.RecordBatch:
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
            columns.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowException as error:
            raise DataError(
                f"{file}, column {field.name!r}: its {column.type} values do not fit {field.type}, "
                f"which other parts call for: {error}"
            ) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _repeated(text: str, count: int) -> pa.Array:
    data = text.encode()
    offsets = np.arange(count + 1) * len(data)
    return pa.LargeStringArray.from_buffers(count, pa.py_buffer(offsets), pa.py_buffer(data * count))
