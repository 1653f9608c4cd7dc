"""This module writes Parquet. It joins the pages that seqfeat encodes with those that pyarrow does."""

import functools
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat import __version__
from seqfeat.data.arrays import as_numpy, buffer_view
from seqfeat.data.layout import PLAIN_NUMBERS, ArrowColumn, Layout, Writer, conform
from seqfeat.data.ragged import Ragged, Values
from seqfeat.errors import SeqfeatError, UsageError
from seqfeat.parquet import thrift
from seqfeat.parquet.kept_pages import MANY_ROWS, encode_integers, is_varied
from seqfeat.parquet.page_format import PageFormat
from seqfeat.parquet.result_pages import ResultPages
from seqfeat.parquet.thrift import BINARY, I32, I64, LIST, STRUCT, Struct
from seqfeat.storage.appender import Appender, Buffer
from seqfeat.storage.files import File, arrow_file

_MAGIC = b"PAR1"
_SIGNATURE = "seqfeat version "

# Field ids from parquet.thrift.
_SCHEMA, _NUM_ROWS, _ROW_GROUPS, _CREATED_BY = 2, 3, 4, 6  # FileMetaData
_COLUMNS, _GROUP_BYTES, _GROUP_ROWS, _GROUP_OFFSET, _GROUP_STORED_BYTES = 1, 2, 3, 5, 6  # RowGroup
_FILE_OFFSET, _METADATA = 2, 3  # ColumnChunk
_PATH, _UNCOMPRESSED_BYTES, _STORED_BYTES, _PAGE_OFFSETS = 3, 6, 7, (9, 10, 11)  # ColumnMetaData
_NAME, _CHILDREN = 4, 5  # SchemaElement

ColumnChunk = tuple[list[Buffer], Struct]  # its pages, and a ColumnMetaData whose offsets count from those


class RowGroup(NamedTuple):
    """This is an encoded row group, whose place in the file is not known yet."""

    rows: int
    buffers: list[Buffer]
    columns: list[tuple[int, Struct]]  # a shift that makes offsets count from the group, and a ColumnMetaData


class ParquetEncoder:
    """This encoder turns each chunk into a row group, on any thread."""

    def __init__(self, layout: Layout, compression: str, checksums: bool = False) -> None:
        self._kept_schema, self._results = pa.schema(layout.kept), layout.results
        self._stored = PageFormat(compression, checksums)
        self._pages = [
            None
            if isinstance(column, ArrowColumn) and column.entry not in PLAIN_NUMBERS
            else ResultPages(column, self._stored)
            for column in layout.results
        ]
        try:
            self._footer = _through_pyarrow(layout.schema, None, self._stored)[1]
        except pa.ArrowException as error:
            cause = f"Parquet cannot hold a kept column ({error})."
            raise UsageError(f"{cause} Leave it out with --drop, or write .arrow.") from error
        # In the form that readers parse before they trust statistics.
        creator = f"{_SIGNATURE}{__version__} (build pyarrow-{pa.__version__})"
        self._footer[_CREATED_BY] = (BINARY, creator.encode())

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> RowGroup:
        """Encode the kept columns and then the results as one row group."""
        chunks = self._encode_kept(conform(kept, self._kept_schema)) if self._kept_schema.names else []
        for column, encoder, values in zip(self._results, self._pages, results, strict=True):
            if isinstance(values, pa.Array) and (not encoder or values.values.null_count):
                table = pa.table([values], schema=pa.schema([column.field]))
                chunks += _column_chunks(*_through_pyarrow(table.schema, table, self._stored))
            else:
                assert encoder
                chunks.append(encoder.encode(_as_numbers(values) if isinstance(values, pa.Array) else values))
        starts = accumulate((sum(map(len, buffers)) for buffers, _ in chunks), initial=0)
        columns = [(start, metadata) for start, (_, metadata) in zip(starts, chunks, strict=False)]
        return RowGroup(len(results[0]), [buffer for buffers, _ in chunks for buffer in buffers], columns)

    def writer(self, file: BinaryIO) -> "ParquetWriter":
        return ParquetWriter(file, self._footer)

    def _encode_kept(self, kept: pa.Table) -> list[ColumnChunk]:
        """Return the chunks of the kept columns. Raise if our footer would make readers misread them."""
        stored, schema = self._stored._replace(compression="snappy"), self._kept_schema
        own = [encode_integers(*column, stored) for column in zip(schema, kept.columns, strict=True)]
        chunks = [chunk for chunk in own if chunk]
        others = kept.select([place for place, chunk in enumerate(own) if not chunk])
        if others.num_columns:
            pages, footer = _through_pyarrow(others.schema, others, stored)
            expected = (each for name in others.column_names for each in self._elements[name])
            rows = [group[_GROUP_ROWS][1] for group in _items(footer, _ROW_GROUPS)]
            if _items(footer, _SCHEMA)[1:] != list(expected) or rows != [kept.num_rows]:
                raise SeqfeatError("pyarrow encoded the kept columns differently from the output's schema.")
            chunks += _column_chunks(pages, footer)
        places = {name.encode(): place for place, name in enumerate(schema.names)}
        return sorted(chunks, key=lambda chunk: places[_items(chunk[1], _PATH)[0]])

    @functools.cached_property
    def _elements(self) -> dict[str, list[Struct]]:
        """Return the SchemaElements of each column. The footer lists each element before its children."""
        by_name: dict[str, list[Struct]] = {}
        awaited = 0
        for element in _items(self._footer, _SCHEMA)[1:]:
            if not awaited:
                own, awaited = by_name.setdefault(element[_NAME][1].decode(), []), 1
            own.append(element)
            awaited += element.get(_CHILDREN, (I32, 0))[1] - 1
        return by_name


class ParquetWriter(Writer):
    """This writer appends encoded row groups to a file, and then writes the footer."""

    def __init__(self, file: BinaryIO, footer: Struct) -> None:
        self._file, self._footer = Appender(file), footer
        self._groups: list[thrift.Serialized] = []
        self._position, self._rows = len(_MAGIC), 0
        self._file.append([_MAGIC])

    def append(self, encoded: RowGroup) -> None:
        self._file.append(encoded.buffers)
        self._add_to_footer(encoded)

    def reserve(self, encoded: RowGroup) -> Callable[[], None] | None:
        if fill := self._file.reserve(encoded.buffers):
            self._add_to_footer(encoded)
        return fill

    def _add_to_footer(self, encoded: RowGroup) -> None:
        """Keep the metadata of a row group that has just taken its place in the file."""
        size = sum(map(len, encoded.buffers))
        chunks = [
            {_FILE_OFFSET: (I64, 0), _METADATA: (STRUCT, _moved(metadata, self._position + shift))}
            for shift, metadata in encoded.columns
        ]
        group = {
            _COLUMNS: (LIST, (STRUCT, chunks)),
            _GROUP_BYTES: (I64, sum(metadata[_UNCOMPRESSED_BYTES][1] for _, metadata in encoded.columns)),
            _GROUP_ROWS: (I64, encoded.rows),
            _GROUP_OFFSET: (I64, self._position),
            _GROUP_STORED_BYTES: (I64, size),
        }
        self._groups.append(thrift.encode(group))
        self._position += size
        self._rows += encoded.rows

    def finish(self) -> None:
        contents = {_NUM_ROWS: (I64, self._rows), _ROW_GROUPS: (LIST, (STRUCT, self._groups))}
        footer = thrift.encode(self._footer | contents)
        self._file.append([footer, len(footer).to_bytes(4, "little"), _MAGIC])


def _as_numbers(lists: pa.Array) -> Values:
    """View Arrow lists of numbers, none of which is null, as `ResultPages` takes them."""
    ragged = Ragged.of_lists(lists)
    return Ragged(ragged.offsets.astype(np.int64), as_numpy(ragged.entries)[:, None])


def is_written_by_seqfeat(path: File) -> bool:
    """Return True if `created_by` names seqfeat. Key-value metadata would survive a user's rewrite."""
    if not path.is_file():
        return False
    with arrow_file(path) as file:
        try:
            return bool((pq.read_metadata(file).created_by or "").startswith(_SIGNATURE))
        except (OSError, pa.ArrowException):
            return False


def is_cut_short(path: File) -> bool:
    """Return True if a file starts as Parquet but does not end so, as after a power cut."""
    if not path.is_file():
        return False
    with arrow_file(path) as file:
        length = min(file.size(), len(_MAGIC))
        first, last = file.read_at(length, 0), file.read_at(length, file.size() - length)
        return _MAGIC.startswith(first) and (last != _MAGIC or file.size() == length)


def _through_pyarrow(
    schema: pa.Schema, table: pa.Table | None, stored: PageFormat
) -> tuple[memoryview, Struct]:
    """Return the bytes and the footer of a file in which pyarrow writes `table` as one row group."""
    sink, coded = pa.BufferOutputStream(), _dictionary_columns(table)
    # A page index would hold offsets that nothing here moves.
    settings = {"data_page_version": "1.0", "write_page_index": False, "use_dictionary": coded}
    with pq.ParquetWriter(
        sink, schema, compression=stored.compression, write_page_checksum=stored.checksums, **settings
    ) as writer:
        if table is not None:
            writer.write_table(table, row_group_size=table.num_rows)
    file = memoryview(sink.getvalue()).cast("B")
    footer_start = len(file) - 8 - int.from_bytes(file[-8:-4], "little")
    return file, thrift.decode(bytes(file[footer_start:-8]))


def _column_chunks(file: memoryview, footer: Struct) -> list[ColumnChunk]:
    """Cut a file of one row group into its column chunks."""
    (group,), chunks, start = _items(footer, _ROW_GROUPS), [], len(_MAGIC)
    for metadata in (column[_METADATA][1] for column in _items(group, _COLUMNS)):
        size = metadata[_STORED_BYTES][1]
        buffers: list[Buffer] = [file[start : start + size]]
        chunks.append((buffers, _moved(metadata, -start)))
        start += size
    return chunks


def _dictionary_columns(table: pa.Table | None) -> list[str] | bool:
    """Choose the columns that get a dictionary. pyarrow hashes a megabyte of floats before giving one up."""
    if table is None or table.num_rows < MANY_ROWS or any(type_.num_fields for type_ in table.schema.types):
        return True

    def repeats(column: pa.Array) -> bool:
        is_float = column.type in (pa.float32(), pa.float64()) and not column.null_count
        return not (is_float and is_varied(buffer_view(column, 1, f"i{column.type.byte_width}")))

    return [name for name in table.column_names if repeats(table[name].chunk(0))]


def _items(struct: Struct, field: int) -> list[Any]:
    return list(struct[field][1][1])


def _moved(metadata: Struct, shift: int) -> Struct:
    """Add `shift` to the file offsets in a ColumnMetaData."""
    return metadata | {key: (I64, metadata[key][1] + shift) for key in _PAGE_OFFSETS if key in metadata}
