"""This module reads Arrow from files, streams and memory, and writes it as a file or a stream."""

import io
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO, Self

import pyarrow as pa

from seqfeat.data.arrays import map_leaves
from seqfeat.data.layout import Layout, Writer, conform
from seqfeat.data.ragged import Values, leaf_count
from seqfeat.data.span import Reader, Span, as_encoded
from seqfeat.errors import DataError, UsageError
from seqfeat.formats.registry import ARROW_STREAM_MAGIC
from seqfeat.storage.files import File
from seqfeat.storage.remote import Remote

_END_OF_STREAM = ARROW_STREAM_MAGIC + bytes(4)


class IpcFileReader(Reader):
    """This reader opens an Arrow file or a saved stream. A local one is memory-mapped, not copied."""

    def __init__(self, path: File, is_stream: bool, name: str | None = None) -> None:
        self.name, self._path, self._is_stream = name or str(path), path, is_stream
        self._size = path.stat().st_size
        self.schema = self._open().schema

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return one span for the whole file, whose number of rows is known only once it is read."""

        def read(*_: object) -> Iterator[pa.RecordBatch]:
            file = self._open()
            batches = file if self._is_stream else map(file.get_batch, range(file.num_record_batches))
            return _checked_columns(batches, columns)

        return [Span(self.name, 0, None, self._size, self._size // 8, as_encoded(read))]

    def _open(self) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
        """Open the file from its start. A stream is first checked for its end marker."""
        file = (
            self._path.arrow_file()
            if isinstance(self._path, Remote)
            else pa.memory_map(os.fsencode(self._path))
        )
        if not self._is_stream:
            return pa.ipc.open_file(file)
        _check_end(self.name, file.read_at(len(_END_OF_STREAM), max(0, self._size - len(_END_OF_STREAM))))
        file.seek(0)
        return pa.ipc.open_stream(file)


class PipeReader(Reader):
    """This reader takes an Arrow stream from a pipe. It keeps what `peek` reads, so that no row is lost."""

    name = "standard input"

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = _TailRecorder(pipe)
        self._stream = pa.ipc.open_stream(self._pipe)
        self._peeked: list[pa.RecordBatch] = []
        self._unread = self._read_to_end()
        self.schema = self._stream.schema

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return one span, which can be read once."""

        def read(*_: object) -> Iterator[pa.RecordBatch]:
            peeked, self._peeked = self._peeked, []
            return _checked_columns(itertools.chain(peeked, self._unread), columns)

        return [Span(self.name, 0, None, 0, 0, as_encoded(read))]

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        yield from _checked_columns(self._peeked, [column])
        for batch in self._unread:
            self._peeked.append(batch)
            yield from _checked_columns([batch], [column])

    def _read_to_end(self) -> Iterator[pa.RecordBatch]:
        yield from self._stream
        _check_end(self.name, self._pipe.last_bytes)


class _TailRecorder(io.RawIOBase):
    """This wrapper of a pipe remembers the last bytes that were read, for `_check_end`."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self.last_bytes = b""

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        data = self._pipe.read(size)
        self.last_bytes = (self.last_bytes + data[-len(_END_OF_STREAM) :])[-len(_END_OF_STREAM) :]
        return data


def _check_end(name: str, last_bytes: bytes) -> None:
    """Raise if a stream lacks its end marker. pyarrow accepts one that is cut between two batches."""
    if last_bytes != _END_OF_STREAM:
        cause = f"{name} stops without Arrow's end-of-stream marker, so rows may be missing."
        raise DataError(f"{cause} Whatever wrote it failed, or did not close its writer.")


def _checked_columns(batches: Iterable[pa.RecordBatch], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """Yield `columns` of each batch, validated, because a bad offset would send a kernel out of bounds."""
    for batch in batches:
        selected = batch.select(columns)
        selected.validate(full=True)
        yield selected


class ArrowEncoder:
    """This encoder turns a chunk into an Arrow table, which shares the memory of the results."""

    def __init__(self, layout: Layout, compression: str, is_stream: bool) -> None:
        if compression == "snappy":
            raise UsageError("Arrow output has no snappy. Use --compression zstd or none.")
        # A file allows only one dictionary per column, but each chunk has its own, so they are decoded.
        kept = layout.kept if is_stream else [map_leaves(field, _without_dictionary) for field in layout.kept]
        self._kept_schema = pa.schema(kept)
        self._layout = Layout(tuple(kept), layout.results)
        self._options = pa.ipc.IpcWriteOptions(compression=None if compression == "none" else compression)
        self._open = pa.ipc.new_stream if is_stream else pa.ipc.new_file

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> pa.Table:
        return self._layout.table(conform(kept, self._kept_schema), results)

    def writer(self, file: BinaryIO) -> "ArrowWriter":
        return ArrowWriter(self._open(file, self._layout.schema, options=self._options))


class ArrowWriter(Writer):
    """This writer appends tables to one Arrow file or stream."""

    def __init__(self, writer: pa.ipc.RecordBatchStreamWriter) -> None:
        self._writer = writer

    def append(self, encoded: pa.Table) -> None:
        self._writer.write_table(encoded)

    def finish(self) -> None:
        self._writer.close()


def _without_dictionary(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_


class MemoryReader(Reader):
    """A `MemoryReader` has all its rows in one span. It calls `batches` only when they are read."""

    def __init__(
        self, name: str, schema: pa.Schema, rows: int, batches: Callable[[], Iterable[pa.RecordBatch]]
    ) -> None:
        self.name, self.schema = name, schema
        self._rows, self._batches = rows, batches
        self._values = dict.fromkeys(schema.names, rows)

    @classmethod
    def of(cls, name: str, schema: pa.Schema, batches: Sequence[pa.RecordBatch]) -> Self:
        """Return a reader of batches that exist already, with their sizes measured."""
        reader = cls(name, schema, sum(batch.num_rows for batch in batches), lambda: batches)
        reader.is_one_batch = len(batches) == 1
        # A read-only buffer is taken to be a mapped file, which takes no memory.
        buffers = (buffer for batch in batches for column in batch.columns for buffer in column.buffers())
        reader.held_bytes = sum(buffer.size for buffer in buffers if buffer and buffer.is_mutable)
        for index, column in enumerate(schema.names):
            reader._values[column] = sum(leaf_count(batch.column(index)) for batch in batches)
        return reader

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return one span, or none if there are no rows."""

        def read(*_: object) -> Iterator[pa.RecordBatch]:
            return (batch.select(columns) for batch in self._batches())

        values = sum(self._values[name] for name in columns)
        return [Span(self.name, 0, self._rows, 8 * values, values, as_encoded(read))] if self._rows else []
