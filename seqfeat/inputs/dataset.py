"""This module presents the parts of an input as one dataset with one schema."""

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
from seqfeat.data.arrays import bare_rows, leaf_type, map_leaves
from seqfeat.data.names import NoColumnError
from seqfeat.data.schemas import Conform, joined_field
from seqfeat.data.span import AS_WRITTEN, BatchLimit, Encoded, GpuRequest, Place, Reader, Span, as_encoded
from seqfeat.errors import DataError, UsageError, listed
from seqfeat.formats.arrow import MemoryReader, PipeReader
from seqfeat.formats.registry import ARROW_STREAM
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.counting import counted_reader
from seqfeat.inputs.parts import ONLY_PART, OpenedParts, Part, find_parts, open_parts, prune_parts
from seqfeat.options.declare import InMemory
from seqfeat.options.where import Condition
from seqfeat.storage.compression import reading
from seqfeat.storage.files import File, shown_name


class Dataset:
    """A dataset is all the rows of an input, whatever the format and the number of its parts."""

    is_filtered = False

    def __init__(self, name: str, opened: OpenedParts, files: list[File], options: TextOptions) -> None:
        self.name, self._opened, self.files, self.options = name, opened, files, options
        self.parts, self._readers, self.formats = opened
        self.output_parts = self.parts  # those that get files in a folder output
        self.held_bytes = sum(reader.held_bytes for reader in self._readers)
        # One batch in memory, or mapped, lets a whole column be used without a copy.
        self.is_one_batch = len(self._readers) == 1 and self._readers[0].is_one_batch and not self.is_filtered
        self._csv = [reader.csv for reader in self._readers if reader.csv]
        self.lacks_header = not all(csv.has_header for csv in self._csv)
        self.has_decimal_commas = any(csv.has_decimal_commas for csv in self._csv)
        self._schemas: list[Reader] = []  # the first reader with each schema; there is nearly always one
        for reader in self._readers:
            if not any(reader.schema.equals(seen.schema) for seen in self._schemas):
                _refuse_repeated_names(reader)
                self._schemas.append(reader)
        names = (name for reader in self._schemas for name in reader.schema.names)
        stored = dict.fromkeys(name for name in names if not name.endswith(AS_WRITTEN))
        partitions = dict.fromkeys(name for part in self.parts for name in part.partitions)
        self.partition_names = [name for name in partitions if name not in stored]
        self.names = [*stored, *self.partition_names]

    @staticmethod
    def open(
        inputs: Sequence[str], text: TextOptions, where: Sequence[Condition] = (), unnamed_index: bool = False
    ) -> "Dataset":
        """Open the rows that meet `where` in files, folders, globs, `-` or a data frame."""
        for frame in (each for each in inputs if isinstance(each, InMemory)):
            if len(inputs) > 1 or not isinstance(frame.value, pa.Table):
                raise UsageError(f"{frame} cannot be used here. Pass one data frame, or paths.")
            return filtered(Dataset.of(str(frame), frame.value, text), where)
        if "-" in inputs:
            if len(inputs) > 1:
                raise UsageError("'-' (standard input) must be the only INPUT.")
            reader, stdin = _open_standard_input(), Path("/dev/stdin")  # which may be a redirected file
            opened = OpenedParts([ONLY_PART], [reader], [ARROW_STREAM.name])
            return filtered(Dataset(reader.name, opened, [stdin], text), where)
        parts = find_parts(inputs)
        name = shown_name(inputs[0]) + (f" and {len(inputs) - 1} more" if inputs[1:] else "")

        def open_pruned(conditions: Sequence[Condition]) -> Dataset:
            opened = open_parts(prune_parts(parts, conditions), text, unnamed_index)
            return Dataset(name, opened, [part.path for part in parts], text)

        dataset = open_pruned(where)
        # If a partition column is stored in the files too, the stored values count, so it must not prune.
        in_files = {each.column for each in where}.difference(dataset.partition_names)
        if in_files and any(in_files.intersection(part.partitions) for part in dataset.parts):
            dataset = open_pruned([each for each in where if each.column not in in_files])
        return filtered(dataset, where)

    @classmethod
    def in_memory(cls, reader: Reader, text: TextOptions | None = None) -> Self:
        return cls(reader.name, OpenedParts([ONLY_PART], [reader], []), [], text or TextOptions())

    @classmethod
    def of_file(cls, path: File, format_: str, reader: MemoryReader, text: TextOptions | None = None) -> Self:
        """Return the dataset of a file that has been read into memory."""
        opened = OpenedParts([Part(path, Path(path.name))], [reader], [format_])
        return cls(reader.name, opened, [path], text or TextOptions())

    @classmethod
    def of(cls, name: str, rows: pa.Table | pa.RecordBatch, text: TextOptions | None = None) -> Self:
        batches = rows.to_batches() if isinstance(rows, pa.Table) else [rows]
        return cls.in_memory(MemoryReader.of(name, rows.schema, batches), text)

    def counted(self) -> Self:
        """Return the dataset with its number of rows known. Arrow input is loaded or mapped for that."""
        opened = self._opened._replace(readers=[counted_reader(reader) for reader in self._readers])
        return type(self)(self.name, opened, self.files, self.options)

    def replace_readers(self, change: Callable[[Reader], Reader]) -> None:
        """Read the same rows in another way from now on. Spans that were listed earlier are outdated."""
        self._readers[:] = map(change, self._readers)
        self.__dict__.pop("_span_offsets", None)

    @property
    def row_groups(self) -> int | None:
        counts = [reader.row_groups for reader in self._readers if reader.row_groups is not None]
        return sum(counts) if counts else None

    def is_untyped(self, name: str) -> bool:
        """Return True for a column of delimited text, in which a number and a string look the same."""
        return name not in self.partition_names and len(self._csv) == len(self._readers)

    def has_integers_with_na(self, name: str) -> bool:
        """Return True for a column of delimited text that holds only integers and words such as NA."""
        return any(name in csv.integers_with_na for csv in self._csv) and self.is_untyped(name)

    def has_floats_with_na(self, name: str) -> bool:
        return any(name in csv.floats_with_na for csv in self._csv) and self.is_untyped(name)

    def as_written(self, name: str) -> str:
        """Return the name that reads an untyped column as text, and not in its inferred type."""
        return name + AS_WRITTEN

    def list_separator(self, name: str) -> str | None:
        """Return the separator of a column's lists. An untyped column that never contains it has none."""
        occurs = (not reader.csv or name in reader.csv.separated for reader in self._readers)
        return self.options.separator if name not in self.partition_names and any(occurs) else None

    @contextmanager
    def with_header_hint(self) -> Iterator[None]:
        """Add a hint to a `NoColumnError` that a wrong guess about the header may have caused."""
        try:
            yield
        except NoColumnError as error:
            if (
                self._csv
                and self.options.header_flag
                and not (self.options.delimiter and self.options.encoding)
            ):
                flags = f"{self.options.flag('delimiter')} and {self.options.flag('encoding')}"
                if len(self.names) <= 2 or not all(name.isascii() for name in self.names):
                    error.add(f"If those columns look garbled, check {flags}.")
            if self.options.header is None and (flag := self.options.header_flag):
                if self.lacks_header:
                    error.add(f"The first line was taken for data: if it is the header, pass {flag} yes.")
                elif re.fullmatch(r"column\d+", error.name) and self._csv:
                    error.add(f"The first line was taken for the header: if it is data, pass {flag} no.")
            raise

    def count(self) -> int:
        """Return the number of rows of a dataset that is `counted`."""
        return self._span_offsets[-1]

    def has_rows(self) -> bool:
        """Return whether there is any row. A pipe is read ahead as far as that takes, and loses nothing."""
        spans = list(chain(*self.spans([])))
        if any(span.rows for span in spans) or all(span.rows == 0 for span in spans):
            return any(span.rows for span in spans)
        return self._finds_row()

    def _finds_row(self) -> bool:
        return any(batch.num_rows for name in self.names[:1] for _, batch in self.peek(name))

    def locate(self, position: int) -> Place:
        """Return the file and row for a position in a dataset that is `counted`."""
        index = bisect.bisect_right(self._span_offsets, position) - 1
        return list(chain(*self.spans([])))[index].place(position - self._span_offsets[index])

    @functools.cached_property
    def _span_offsets(self) -> list[int]:
        return [0, *accumulate(span.rows or 0 for span in chain(*self.spans([])))]

    def stored_fields(self, name: str) -> dict[str, pa.Field]:
        """Return a column's field in each schema that has it, keyed by the first file with that schema."""
        holders = [reader for reader in self._schemas if reader.schema.get_field_index(name) >= 0]
        # Parts with no rows are ignored, as pandas makes their columns floats or leaves them out.
        holders = [reader for reader in holders if reader in self._schemas_with_rows] or holders
        return {reader.name: reader.schema.field(name) for reader in holders}

    @functools.cached_property
    def _schemas_with_rows(self) -> list[Reader]:
        """Return those of `_schemas` that some part with rows has. A single schema always counts."""

        def has_rows(like: Reader) -> bool:
            return any(reader.schema.equals(like.schema) and reader.spans([]) for reader in self._readers)

        return self._schemas if len(self._schemas) == 1 else list(filter(has_rows, self._schemas))

    def field(self, name: str) -> pa.Field:
        """Return a field whose type holds the column's values from every part."""
        return self._field_and_widest_file(name)[0]

    def _field_and_widest_file(self, name: str) -> tuple[pa.Field, str]:
        """Return a column's shared field, and the file that decided its type."""
        if name in self.partition_names:
            return pa.field(name, pa.string()), self.name
        fields = self.stored_fields(name)
        field, widest = joined_field(fields)
        field = map_leaves(field, self._writable_dictionary)
        return (field if len(fields) == len(self._schemas) else field.with_nullable(True)), widest

    def _conform_steps(self, names: Sequence[str]) -> list[Conform]:
        pairs = list(map(self._field_and_widest_file, names))
        schema, widest = pa.schema(field for field, _ in pairs), {field.name: file for field, file in pairs}
        parts = zip(self.parts, self._readers, strict=True)
        return [Conform(reader.name, part.partitions, schema, widest) for part, reader in parts]

    def _writable_dictionary(self, type_: pa.DataType) -> pa.DataType:
        """Widen a dictionary type so that the output can hold it. Any other type is returned as it is."""
        if not pa.types.is_dictionary(type_):
            return type_
        # Each part has a dictionary of its own, and together they can outgrow pandas' 8-bit indices.
        is_narrow = len(self.parts) > 1 and type_.index_type.bit_width < 32
        # Polars' categories are string views, which pyarrow can neither decode nor write.
        values = pa.large_string() if type_.value_type == pa.string_view() else type_.value_type
        return pa.dictionary(pa.int32() if is_narrow else type_.index_type, values, type_.ordered)

    def require_in_every_part(self, path: Sequence[str]) -> None:
        """Raise if a part lacks a column that a result depends on. For JSON Lines, only warn."""
        lacking = [reader.name for reader in self._readers if path[0] in reader.absent and reader.spans([])]
        if lacking:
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
        """Return each part's spans. Their batches have exactly the columns `names`, typed as in `field`."""
        spans = []
        for reader, conform in zip(self._readers, self._conform_steps(names), strict=True):
            stored = set(reader.schema.names)
            if wanted := [name for name in names if name in stored]:
                own = reader.spans(wanted)
            else:
                own = list(map(_without_columns, reader.spans(reader.schema.names[:1])))
            spans.append([_conformed(span, conform) for span in own])
        return spans

    def peek(self, name: str) -> Iterator[tuple[Callable[[int], Place], pa.RecordBatch]]:
        """Yield a column's batches, each after a function that locates its rows. A pipe is not consumed."""
        for reader, conform in zip(self._readers, self._conform_steps([name]), strict=True):
            row, stored = 0, name if name in reader.schema.names else next(iter(reader.schema.names), None)
            with reading(reader.name):
                for batch in reader.peek(stored) if stored is not None else ():
                    yield functools.partial(_place, reader.name, row), conform.apply(batch)
                    row += batch.num_rows

    @staticmethod
    def _peek_spans(
        spans: list[Span], limit: BatchLimit
    ) -> Iterator[tuple[Callable[[int], Place], pa.RecordBatch]]:
        """Do what `peek` does, with spans that can be read again."""
        for span in spans:
            done = 0
            for batch in span.read(limit, False):
                yield functools.partial(span.place, after=done), batch
                done += batch.num_rows


def filtered(dataset: Dataset, where: Sequence[Condition]) -> Dataset:
    """Return the rows of a dataset that meet every condition of `where`."""
    if not where:
        return dataset
    from seqfeat.inputs.filters import FilteredDataset

    return FilteredDataset(dataset, where)


def _conformed(span: Span, conform: Conform) -> Span:
    """Return a span that adds the edit `conform` to the rows that it fetches."""

    def fetch(limit: BatchLimit, threaded: bool, gpu: GpuRequest | None) -> Iterator[Encoded]:
        with reading(span.file):
            for encoded in span.fetch(limit, threaded, gpu):
                pieces = (
                    [encoded] if encoded.pages else map(Encoded.of, conform.cut(encoded.arrow, limit.nbytes))
                )
                yield from (each.then(conform) for each in pieces)

    return replace(span, fetch=fetch)


def _without_columns(span: Span) -> Span:
    """Return a span that reads no columns, unless only reading can tell its number of rows."""
    if (rows := span.rows) is None:
        return span
    return replace(span, size=0, values=0, overhead=0, fetch=as_encoded(lambda *_: [bare_rows(rows)]))


def _place(file: str, first_row: int, row: int) -> Place:
    return file, first_row + row


def _refuse_repeated_names(reader: Reader) -> None:
    for name, count in Counter(reader.schema.names).items():
        if count > 1:
            raise DataError(f"{reader.name} has {count} columns named {name!r}.")


def _open_standard_input() -> Reader:
    """Open standard input as an Arrow stream."""
    if sys.stdin.isatty():
        raise UsageError("'-' reads an Arrow IPC stream from standard input, which is a terminal.")
    try:
        return PipeReader(sys.stdin.buffer)
    except (OSError, pa.ArrowException) as error:
        cause = "standard input is empty, or is not an Arrow IPC stream"
        raise DataError(f"{cause}. Pass a file by its path.") from error
