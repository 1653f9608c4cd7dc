"""This module reads a text file in blocks of whole lines, however it is compressed and encoded.

Rows take two passes: the first settles the columns' types, and the second parses the blocks in those types.
"""

import codecs
import functools
import re
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from seqfeat.context import Item, Result, room_for_parsed_rows, thread_count, thread_pool, warn
from seqfeat.data.span import Reader, Span, as_encoded
from seqfeat.errors import DataError, RowError, shown
from seqfeat.formats.text.options import TextOptions
from seqfeat.storage.compression import compression_of, leading_bytes, open_decompressed, reading
from seqfeat.storage.files import File
from seqfeat.storage.limits import MAX_LINE_BYTES

BLOCK_BYTES = 4 << 20
HEAD_BYTES = 256 << 10
_WIDE_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL_CHARACTER = rb"[\x00-\x08\x0b\x0c\x0e-\x1f]"  # other than a tab or a line break
_BYTES_PER_VALUE = 5  # of text, roughly

Columns = TypeVar("Columns", bound=Sequence[Sized])
TextReader = TypeVar("TextReader", bound="BlockReader")
# Returns where the last whole record of some text ends, given whether the file ends with that text.
FindEnd = Callable[[bytes, bool], int]


def end_of_last_line(data: bytes, is_last: bool = False) -> int:
    return data.rfind(b"\n") + 1


class TextFile:
    """A `TextFile` detects a file's compression, encoding and line ends, and reads it in blocks.

    A block ends with a newline, and must go through `checked`. Offsets count in the decompressed text.
    """

    def __init__(self, path: File, options: TextOptions | None = None) -> None:
        self.path, self.name = path, str(path)
        with open_decompressed(path) as file:
            first = file.read(HEAD_BYTES)
        self._given_encoding = options.encoding if options else None
        by_mark = (name for bom, name in _WIDE_ENCODINGS.items() if first.startswith(bom))
        self._encoding = self._given_encoding or next(by_mark, None)
        flag = options and options.flag("encoding")
        self._remedy = f"name its encoding with {flag}" if flag else "save it as UTF-8"
        if self._given_encoding:
            with reading(self.name):
                first = codecs.decode(first, self._given_encoding, "ignore").encode()
        self._has_mac_lines = b"\r" in first and b"\n" not in first
        self.start = len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0
        self.is_seekable = not (compression_of(leading_bytes(path)) or self._encoding or self._has_mac_lines)

    def head(self, lines: int = 3) -> tuple[bytes, bool]:
        """Return the first blocks, enough for `lines` lines, and whether they are the whole file."""
        head = b""
        for block in self.blocks(self.start, size=HEAD_BYTES):
            if head.count(b"\n") >= lines and len(head) >= HEAD_BYTES // 2:
                return head, False
            head += block
        return head, True

    def blocks(self, start: int, find_end: FindEnd = end_of_last_line, size: int = 0) -> Iterator[bytes]:
        """Yield blocks of whole records from the offset `start`, of about `size` or else `BLOCK_BYTES`."""
        pending = b""
        wanted = size = size or BLOCK_BYTES
        for data in self._read_from(start, size):
            pending += data
            if len(pending) < wanted:
                continue
            if length := find_end(pending, False):
                yield pending[:length]
                pending = pending[length:]
            elif len(pending) > MAX_LINE_BYTES:
                raise self._unended_error(pending)
            wanted = size if length else min(2 * len(pending), MAX_LINE_BYTES + 1)
        if pending:
            pending = pending if pending.endswith(b"\n") else pending + b"\n"
            if (length := find_end(pending, True)) < len(pending):
                raise self._unended_error(pending[length:])
            yield pending

    def block_at(self, offset: int, length: int) -> bytes:
        with reading(self.name), self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        return data if data.endswith(b"\n") else data + b"\n"

    def checked(self, data: bytes, warns: bool = True) -> bytes:
        """Return `data` as UTF-8, or raise if it is not text. Valid UTF-8 is returned as the same object."""
        if b"\0" in data:
            raise self._not_text_error()
        try:
            if not data.isascii():
                data.decode()
        except UnicodeDecodeError as error:
            if re.search(_CONTROL_CHARACTER, data):
                raise self._not_text_error() from error
            # Excel's plain CSV is Windows-1252, which has no byte order mark to tell it by.
            if not (self.start or self._encoding) and data.decode(errors="ignore").isascii():
                if warns:
                    remedy = f"If it is neither, {self._remedy}."
                    warn(f"{self.name} is not UTF-8, and was read as Windows-1252. {remedy}")
                with suppress(UnicodeDecodeError):
                    return data.decode("cp1252").encode()
            near = data[max(0, error.start - 20) : error.start + 20].decode(errors="replace")
            message = (
                f"{self.name} is damaged, or is not UTF-8, near {near!r}. If it is sound, {self._remedy}."
            )
            raise DataError(message) from error
        return data

    def parse_blocks(
        self, start: int, parse: Callable[[bytes], Columns], mend: Callable[[bytes], bytes] = bytes
    ) -> list[Columns]:
        """Return `parse` of each block from `start`. A result's first column must have one value per row.

        `mend` may repair a block before it is checked to be text.
        """
        results: list[Columns] = []
        for _, done in run_ahead(lambda block: parse(self.checked(mend(block))), self.blocks(start)):
            try:
                results.append(done.result())
            except RowError as error:
                raise error.located(self.name, sum(len(each[0]) for each in results) + error.row) from error
        return results

    def _read_from(self, start: int, size: int) -> Iterator[bytes]:
        """Yield the text from `start` on, with any known encoding as UTF-8, and lone CR line ends as LF."""
        with open_decompressed(self.path) as file:
            pieces: Iterable[bytes] = iter(functools.partial(file.read, size), b"")
            try:
                for data in (
                    map(str.encode, codecs.iterdecode(pieces, self._encoding)) if self._encoding else pieces
                ):
                    yield (data.replace(b"\r", b"\n") if self._has_mac_lines else data)[start:]
                    start = max(0, start - len(data))
            except UnicodeError as error:
                if not self._given_encoding:
                    raise
                raise DataError(
                    f"{self.name} is damaged, or is not {self._given_encoding}: {error}."
                ) from error

    def _unended_error(self, line: bytes) -> DataError:
        """Return the error for a record that has no end."""
        if b"\0" in line:
            return self._not_text_error()
        text = shown(line[:200].partition(b"\n")[0].decode(errors="replace"))
        if b"\n" in line:
            return DataError(f"{self.name}: a quote in the line {text} is not closed where its cell ends.")
        return DataError(f"{self.name}: the line {text} is over the limit of {MAX_LINE_BYTES >> 20} MB.")

    def _not_text_error(self) -> DataError:
        return DataError(f"{self.name} is damaged, or is neither text nor a format that seqfeat reads.")


def run_ahead(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Future[Result]]]:
    """Yield each item with the future of its `work`, in order. The threads stay only a few items ahead."""
    ahead: deque[tuple[Item, Future[Result]]] = deque()
    with thread_pool() as workers:
        for item in items:
            ahead.append((item, workers.submit(work, item)))
            if len(ahead) > thread_count():
                yield ahead.popleft()
        yield from ahead


class _Extent(NamedTuple):
    """An extent records where a block lies in its file, and which rows it holds."""

    offset: int
    length: int
    first_row: int
    rows: int
    held: pa.RecordBatch | None  # as the first pass parsed it


class BlockReader(Reader):
    """This is the base of the readers of text. Each goes through `run_first_pass` before it is read."""

    def __init__(self, text: TextFile, start: int, find_end: FindEnd, holds_rows: bool) -> None:
        """Read `text.blocks(start, find_end)`. With `holds_rows`, keep the first pass's batches in memory."""
        self.name, self.text, self._holds_rows = text.name, text, holds_rows
        self._start, self._find_end = start, find_end
        self._extents: list[_Extent] = []
        self._end = start  # the offset after the last extent
        self._first_batch: pa.RecordBatch | None = None
        self.schema = pa.schema([])
        self.rows = 0  # a subclass may lower this after the first pass, to drop the last rows

    @abstractmethod
    def examine(self, data: bytes) -> tuple[pa.RecordBatch, Any]:
        """Parse a block in the types that suit it alone, on any thread. Return it and what was found."""

    @abstractmethod
    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """Parse a block in the schema's types, or in any that can be cast to those."""

    def blocks(self) -> Iterator[bytes]:
        """Yield the blocks, which are the same each time."""
        return self.text.blocks(self._start, self._find_end)

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return a span for each block, or a single one if the file can only be read from its start."""
        runs = [[extent] for extent in self._extents] if self.text.is_seekable else [self._extents]
        spans = []
        for run in runs:
            if rows := sum(map(self._kept_rows, run)):
                values = sum(extent.length for extent in run) // _BYTES_PER_VALUE
                read = functools.partial(self._read, run, columns)
                spans.append(Span(self.name, run[0].first_row, rows, 8 * values, values, as_encoded(read)))
        return spans

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """Read a column from the start. The first block is cached, as hundreds of columns may be sampled."""
        if self._holds_rows or not self._extents:
            yield from super().peek(column)
            return
        if self._first_batch is None:
            self._first_batch = next(self._read(self._extents[:1], self.schema.names, 0, False))
        yield self._first_batch
        yield from islice(self._read(self._extents, [column], 0, False), 1, None)

    def _read(
        self, extents: Sequence[_Extent], columns: Sequence[str], _: object, threaded: bool
    ) -> Iterator[pa.RecordBatch]:
        """Yield a batch for each extent: the held ones if they can be reused, or else parsed again."""
        held = [each.held[: self._kept_rows(each)] for each in extents if each.held is not None]
        if self._holds_rows and all(self._can_reuse(each.schema, name) for each in held for name in columns):
            yield from (batch.select(columns) for batch in held)
            return
        by_offset = (self.text.block_at(extent.offset, extent.length) for extent in extents)
        blocks = by_offset if self.text.is_seekable else self.blocks()

        def parse(data: bytes) -> pa.RecordBatch:
            return self.parse(self.text.checked(data), columns)

        batches: Iterator[pa.RecordBatch] = map(parse, blocks)
        if (threaded or self._holds_rows) and len(extents) > 1:
            batches = (done.result() for _, done in run_ahead(parse, blocks))
        for extent in extents:
            try:
                batch = next(batches, None)
            except RowError as error:
                raise error.located(self.name, extent.first_row + error.row) from error
            if batch is None or batch.num_rows != extent.rows:
                raise DataError(f"{self.name} changed while it was being read.")
            yield batch[: self._kept_rows(extent)]

    def _stop_holding(self) -> None:
        """Drop the rows that the first pass has kept, so that they are parsed again when they are read."""
        self._holds_rows, self.held_bytes = False, 0
        self._extents = [each._replace(held=None) for each in self._extents]

    def _kept_rows(self, extent: _Extent) -> int:
        return max(0, min(extent.rows, self.rows - extent.first_row))

    def _can_reuse(self, types: pa.Schema, name: str) -> bool:
        """Return True if a column that was parsed in `types` can be cast to the settled type with no loss."""
        if (index := types.get_field_index(name)) < 0:
            return False
        own, wanted = types.field(index).type, self.schema.field(name).type
        return own in (wanted, pa.null()) or (own, wanted) == (pa.int64(), pa.float64())


def run_first_pass(readers: Sequence[TextReader]) -> Iterator[tuple[TextReader, Any]]:
    """Examine the readers' blocks on all threads, record their extents, and yield each finding in order."""

    def examine(work: tuple[TextReader, bytes]) -> tuple[pa.RecordBatch, Any]:
        reader, block = work
        with reading(reader.name):
            return reader.examine(reader.text.checked(block))

    blocks = ((reader, block) for reader in readers for block in reader.blocks())
    room = room_for_parsed_rows()
    for (reader, block), done in run_ahead(examine, blocks):
        try:
            batch, finding = done.result()
        except RowError as error:
            raise error.located(reader.name, reader.rows + error.row) from error
        held = batch if reader._holds_rows else None
        reader._extents.append(_Extent(reader._end, len(block), reader.rows, batch.num_rows, held))
        reader._end += len(block)
        reader.rows += batch.num_rows
        if held is not None:
            reader.held_bytes += (size := held.get_total_buffer_size())
            room -= size
            for each in readers if room < 0 else ():
                each._stop_holding()
        yield reader, finding
