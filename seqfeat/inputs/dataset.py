"""The one way in for rows: many parts, seen through one schema."""

import bisect
import functools
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Self

import pyarrow as pa

from seqfeat.context import warn
from seqfeat.data.arrays import leaf_type, map_leaves
from seqfeat.data.names import NoColumnError
from seqfeat.data.schemas import joined_field
from seqfeat.data.span import AS_WRITTEN, BATCH_ROWS, Place, Reader, Span
from seqfeat.errors import DataError, UsageError, listed
from seqfeat.formats import arrow_reader as ipc
from seqfeat.formats.memory import MemoryReader
from seqfeat.formats.registry import FileFormat
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.conform import Conform, SharedSchema, without_columns
from seqfeat.inputs.discovery import ONLY_PART, Part, find_parts
from seqfeat.inputs.opening import OpenedParts, is_side_file, open_parts
from seqfeat.storage.compression import reading
from seqfeat.storage.files import File, shown_name


class Dataset:
    is_filtered = False

    def __init__(self, name: str, opened: OpenedParts, files: list[File], options: TextOptions) -> None:
        self.name, self._opened, self.files, self.options = name, opened, files, options
        self.parts, self._readers, self.formats = opened
        # Parts nearly always share one schema, so each is looked at once.
        self._schemas: list[Reader] = []
        for reader in self._readers:
            if not any(reader.schema.equals(seen.schema) for seen in self._schemas):
                _refuse_repeated_names(reader)
                self._schemas.append(reader)
        names = (name for reader in self._schemas for name in reader.schema.names)
        stored = dict.fromkeys(name for name in names if not name.endswith(AS_WRITTEN))
        partitions = dict.fromkeys(name for part in self.parts for name in part.partitions)
        self.partition_names = [name for name in partitions if name not in stored]
        self.names = [*stored, *self.partition_names]

    @classmethod
    def open(
        cls,
        inputs: Sequence[str],
        options: TextOptions,
        unnamed_index: bool = False,
        is_wanted: Callable[[Part], bool] = lambda part: True,
    ) -> Self:
        """`unnamed_index` asks for a pandas range index as a column even where it has no name."""
        if "-" not in inputs:
            parts = find_parts(inputs)
            name = shown_name(inputs[0]) + (f" and {len(inputs) - 1} more" if inputs[1:] else "")
            # Where none is wanted, one still gives the schema.
            wanted = list(filter(is_wanted, parts))
            if len(wanted) < len(parts) and all(map(is_side_file, wanted)):
                wanted.append(next(part for part in parts if not is_wanted(part)))
            return cls(
                name, open_parts(wanted, options, unnamed_index), [part.path for part in parts], options
            )
        if len(inputs) > 1:
            raise UsageError("'-' (standard input) must be the only INPUT.")
        reader = _open_standard_input()
        opened = OpenedParts([ONLY_PART], [reader], [FileFormat.ARROW_STREAM.value])
        return cls(reader.name, opened, [Path("/dev/stdin")], options)  # which may lead to a file

    @classmethod
    def in_memory(cls, reader: MemoryReader, options: TextOptions | None = None) -> Self:
        return cls(reader.name, OpenedParts([ONLY_PART], [reader], []), [], options or TextOptions())

    @classmethod
    def of_file(
        cls, path: File, format_: str, reader: MemoryReader, options: TextOptions | None = None
    ) -> Self:
        """For a format that is read whole."""
        opened = OpenedParts([Part(path, Path(path.name))], [reader], [format_])
        return cls(reader.name, opened, [path], options or TextOptions())

    @classmethod
    def of(cls, name: str, rows: pa.Table | pa.RecordBatch, options: TextOptions | None = None) -> Self:
        batches = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
        return cls.in_memory(MemoryReader.of(name, rows.schema, batches), options)

    def counted(self) -> Self:
        """The same rows, with their number known. Arrow input is held in memory for that, or mapped."""
        opened = self._opened._replace(readers=[_counted(reader) for reader in self._readers])
        return type(self)(self.name, opened, self.files, self.options)

    @property
    def row_groups(self) -> int | None:
        counts = [reader.row_groups for reader in self._readers if reader.row_groups is not None]
        return sum(counts) if counts else None

    @property
    def is_one_batch(self) -> bool:
        """That is in memory or mapped, so that a whole column can be used without a copy."""
        return len(self._readers) == 1 and self._readers[0].is_one_batch and not self.is_filtered

    @property
    def held_bytes(self) -> int:
        return sum(reader.held_bytes for reader in self._readers)

    @property
    def lacks_header(self) -> bool:
        return any(reader.csv and not reader.csv.has_header for reader in self._readers)

    def is_untyped(self, name: str) -> bool:
        """Whether it is delimited text, in which a number and a string look the same."""
        return name not in self.partition_names and all(reader.csv for reader in self._readers)

    @property
    def has_decimal_commas(self) -> bool:
        return any(reader.csv and reader.csv.has_decimal_commas for reader in self._readers)

    def as_written(self, name: str) -> str:
        """The name under which an untyped column comes as text."""
        return name + AS_WRITTEN

    def list_separator(self, name: str) -> str | None:
        """An untyped column in which it never occurs holds single values."""
        occurs = (not reader.csv or name in reader.csv.separated for reader in self._readers)
        return self.options.separator if name not in self.partition_names and any(occurs) else None

    @contextmanager
    def with_header_hint(self) -> Iterator[None]:
        try:
            yield
        except NoColumnError as error:
            if self.options.header is None and (flag := self.options.header_flag):
                if self.lacks_header:
                    error.add(f"The first line was taken for data: if it is the header, pass {flag} yes.")
                elif re.fullmatch(r"column\d+", error.name) and any(each.csv for each in self._readers):
                    error.add(f"The first line was taken for the header: if it is data, pass {flag} no.")
            raise

    @property
    def output_parts(self) -> list[Part]:
        return self.parts

    def count(self) -> int:
        """Of rows that are `counted`."""
        return self._ends[-1] if self._ends else 0

    def locate(self, position: int) -> Place:
        """Of one of the rows that are `counted`."""
        index = bisect.bisect_right(self._ends, position)
        return self._bare_spans[index].place(position - (self._ends[index - 1] if index else 0))

    @functools.cached_property
    def _bare_spans(self) -> list[Span]:
        return list(chain.from_iterable(self.spans([])))

    @functools.cached_property
    def _ends(self) -> list[int]:
        return list(accumulate(span.rows or 0 for span in self._bare_spans))

    def stored_fields(self, name: str) -> dict[str, pa.Field]:
        """The column as each schema has it, by the name of the first file with that schema."""
        holders = [reader for reader in self._schemas if reader.schema.get_field_index(name) >= 0]
        # A part with no rows has no say, as pandas makes its columns floats or leaves them out.
        holders = [reader for reader in holders if reader in self._schemas_with_rows] or holders
        return {reader.name: reader.schema.field(name) for reader in holders}

    @functools.cached_property
    def _schemas_with_rows(self) -> list[Reader]:
        if len(self._schemas) == 1:
            return self._schemas
        return [
            like
            for like in self._schemas
            if any(reader.schema.equals(like.schema) and reader.spans([]) for reader in self._readers)
        ]

    def field(self, name: str) -> pa.Field:
        """A type that holds the column's values from every part."""
        return self._field_and_widest_file(name)[0]

    def _field_and_widest_file(self, name: str) -> tuple[pa.Field, str]:
        if name in self.partition_names:
            return pa.field(name, pa.string()), self.name
        fields = self.stored_fields(name)
        field, widest = joined_field(fields)
        field = map_leaves(field, self._writable_dictionary)
        return (field if len(fields) == len(self._schemas) else field.with_nullable(True)), widest

    def _shared(self, names: Sequence[str]) -> SharedSchema:
        pairs = list(map(self._field_and_widest_file, names))
        return SharedSchema(
            pa.schema(field for field, _ in pairs), {field.name: file for field, file in pairs}
        )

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
        if lacking := [
            reader.name for reader in self._readers if path[0] in reader.absent and reader.spans([])
        ]:
            warn(f"no line of {listed(lacking)} has the key {path[0]!r}, so it is null there.")
        for reader in [] if path[0] in self.partition_names else self._schemas_with_rows:
            holder = reader.schema
            for name in path:
                if not isinstance(holder, pa.Schema | pa.StructType):
                    break  # a column of nulls
                if holder.get_field_index(name) < 0:
                    raise DataError(f"{reader.name} has no column {'.'.join(path)!r}, though other parts do.")
                holder = leaf_type(holder.field(name).type)

    def spans(self, names: Sequence[str]) -> list[list[Span]]:
        """For each part. Every batch has exactly the columns `names`, each of the type that `field` gives."""
        shared = self._shared(names)
        spans = []
        for part, reader in zip(self.parts, self._readers, strict=True):
            stored = set(reader.schema.names)
            wanted = [name for name in names if name in stored]
            own = (
                reader.spans(wanted)
                if wanted
                else list(map(without_columns, reader.spans(reader.schema.names[:1])))
            )
            conform = Conform(reader.name, part, shared)
            spans.append([replace(span, fetch=functools.partial(conform.fetch, span)) for span in own])
        return spans

    def peek(self, name: str) -> Iterator[tuple[Callable[[int], Place], pa.RecordBatch]]:
        """One column's batches, each with what places its rows. Even from a pipe, they are read again."""
        shared = self._shared([name])
        for part, reader in zip(self.parts, self._readers, strict=True):
            row, stored = 0, name if name in reader.schema.names else next(iter(reader.schema.names), None)
            with reading(reader.name):
                for batch in reader.peek(stored) if stored is not None else ():
                    yield (
                        functools.partial(_place, reader.name, row),
                        Conform(reader.name, part, shared).apply(batch),
                    )
                    row += batch.num_rows


def _place(file: str, first_row: int, row: int) -> Place:
    return file, first_row + row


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
