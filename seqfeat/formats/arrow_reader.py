"""Rows from Arrow IPC: a file, a stream saved to a file, or standard input."""

import io
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO

import pyarrow as pa

from seqfeat.data.span import Reader, Span, as_encoded
from seqfeat.errors import DataError
from seqfeat.formats.registry import ARROW_STREAM_MAGIC
from seqfeat.storage.files import File
from seqfeat.storage.remote import Remote

_END_OF_STREAM = ARROW_STREAM_MAGIC + bytes(4)


class IpcFileReader(Reader):
    """A local one is memory-mapped, so uncompressed columns are never copied."""

    def __init__(self, path: File, is_stream: bool) -> None:
        self.name, self._path, self._is_stream = str(path), path, is_stream
        self._size = path.stat().st_size
        self.schema = self._open().schema

    def spans(self, columns: Sequence[str]) -> list[Span]:
        return [
            Span(
                self.name, 0, None, self._size, self._size // 8, as_encoded(lambda *_: self._batches(columns))
            )
        ]

    def _open(self) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
        file = self._path.arrow_file() if isinstance(self._path, Remote) else pa.memory_map(self.name)
        if not self._is_stream:
            return pa.ipc.open_file(file)
        _check_end(self.name, file.read_at(len(_END_OF_STREAM), max(0, self._size - len(_END_OF_STREAM))))
        file.seek(0)
        return pa.ipc.open_stream(file)

    def _batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        file = self._open()
        batches = file if self._is_stream else map(file.get_batch, range(file.num_record_batches))
        return _validated(batches, columns)


class PipeReader(Reader):
    name = "standard input"

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = _RemembersItsEnd(pipe)
        self._stream = pa.ipc.open_stream(self._pipe)
        self._peeked: list[pa.RecordBatch] = []
        self._unread = self._until_the_end()
        self.schema = self._stream.schema

    def spans(self, columns: Sequence[str]) -> list[Span]:
        def read(*_: object) -> Iterator[pa.RecordBatch]:
            peeked, self._peeked = self._peeked, []
            return _validated(itertools.chain(peeked, self._unread), columns)

        return [Span(self.name, 0, None, 0, 0, as_encoded(read))]

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        yield from _validated(self._peeked, [column])
        for batch in self._unread:
            self._peeked.append(batch)
            yield from _validated([batch], [column])

    def _until_the_end(self) -> Iterator[pa.RecordBatch]:
        yield from self._stream
        _check_end(self.name, self._pipe.last_bytes)


class _RemembersItsEnd(io.RawIOBase):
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
    """pyarrow takes a stream that stops between two batches for a whole one."""
    if last_bytes != _END_OF_STREAM:
        raise DataError(
            f"{name} stops without Arrow's end-of-stream marker, so rows may be missing. "
            "Whatever wrote it failed, or did not close its writer."
        )


def _validated(batches: Iterable[pa.RecordBatch], columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    """IPC offsets are taken on trust, and a wild one would send a kernel out of bounds."""
    for batch in batches:
        selected = batch.select(columns)
        selected.validate(full=True)
        yield selected
