"""These classes read rows from Arrow IPC: a file, a stream saved to a file, or standard input."""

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
    """This reader opens an Arrow file or a saved stream. It maps a local one, so as to copy no column."""

    def __init__(self, path: File, is_stream: bool) -> None:
        self.name, self._path, self._is_stream = str(path), path, is_stream
        self._size = path.stat().st_size
        self.schema = self._open().schema

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return one span for the whole file, whose number of rows is known only once it is read."""

        def read(*_: object) -> Iterator[pa.RecordBatch]:
            file = self._open()
            batches = file if self._is_stream else map(file.get_batch, range(file.num_record_batches))
            return _select_and_validate(batches, columns)

        return [Span(self.name, 0, None, self._size, self._size // 8, as_encoded(read))]

    def _open(self) -> pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader:
        """Open the file from its start. A stream is first checked for its end marker."""
        file = self._path.arrow_file() if isinstance(self._path, Remote) else pa.memory_map(self.name)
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
            return _select_and_validate(itertools.chain(peeked, self._unread), columns)

        return [Span(self.name, 0, None, 0, 0, as_encoded(read))]

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        yield from _select_and_validate(self._peeked, [column])
        for batch in self._unread:
            self._peeked.append(batch)
            yield from _select_and_validate([batch], [column])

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
        raise DataError(
            f"{name} stops without Arrow's end-of-stream marker, so rows may be missing. "
            "Whatever wrote it failed, or did not close its writer."
        )


def _select_and_validate(
    batches: Iterable[pa.RecordBatch], columns: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Yield `columns` of each batch, validated, because a bad offset would send a kernel out of bounds."""
    for batch in batches:
        selected = batch.select(columns)
        selected.validate(full=True)
        yield selected
