"""This module reads a text file as blocks of whole lines in UTF-8, however it is compressed and encoded."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import NamedTuple

from seqfeat.context import Item, Result, thread_count, thread_pool, warn
from seqfeat.errors import DataError, RowError, shown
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


class Block(NamedTuple):
    """A block is some whole lines of a file. Its offset counts from the start of the decompressed text."""

    offset: int
    data: bytes  # ends with a newline, and has not been through `TextFile.checked`


def end_of_last_line(data: bytes) -> int:
    return data.rfind(b"\n") + 1


class TextFile:
    """A text file finds its own compression, encoding and line ends, and is read in blocks."""

    def __init__(self, path: File) -> None:
        self.path, self.name = path, str(path)
        with open_decompressed(path) as file:
            first = file.read(HEAD_BYTES)
        self._encoding = next((name for bom, name in _WIDE_ENCODINGS.items() if first.startswith(bom)), None)
        self._has_mac_lines = b"\r" in first and b"\n" not in first
        self.start = len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0
        self.is_seekable = not (compression_of(leading_bytes(path)) or self._encoding or self._has_mac_lines)

    def head(self, lines: int = 3) -> tuple[bytes, bool]:
        """Return at least the first `lines` lines, unchecked, and whether they are the whole file."""
        head = b""
        for block in self.blocks(self.start, size=HEAD_BYTES):
            if head.count(b"\n") >= lines and len(head) >= HEAD_BYTES // 2:
                return head, False
            head += block.data
        return head, True

    def blocks(
        self, start: int, find_end: Callable[[bytes], int] = end_of_last_line, size: int | None = None
    ) -> Iterator[Block]:
        """Yield the blocks from the offset `start`. `find_end` returns where the last whole record ends."""
        pending, offset = b"", start
        wanted = size = size or BLOCK_BYTES
        for data in self._read_from(start, size):
            pending += data
            if len(pending) < wanted:
                continue
            if length := find_end(pending):
                yield Block(offset, pending[:length])
                pending, offset = pending[length:], offset + length
            elif len(pending) > MAX_LINE_BYTES:
                raise self._unended_error(pending)
            wanted = size if length else min(2 * len(pending), MAX_LINE_BYTES + 1)
        if pending:
            pending = pending if pending.endswith(b"\n") else pending + b"\n"
            if (length := find_end(pending)) < len(pending):
                raise self._unended_error(pending[length:])
            yield Block(offset, pending)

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
                    remedy = "If it is neither, save it as UTF-8."
                    warn(f"{self.name} is not UTF-8, and was read as Windows-1252. {remedy}")
                with suppress(UnicodeDecodeError):
                    return data.decode("cp1252").encode()
            near = data[max(0, error.start - 20) : error.start + 20].decode(errors="replace")
            message = f"{self.name} is damaged, or is not UTF-8, near {near!r}. Save it as UTF-8."
            raise DataError(message) from error
        return data

    def parsed(
        self, start: int, parse: Callable[[Block], Result], rows: Callable[[Result], int]
    ) -> list[Result]:
        """Return `parse` of each block from `start`. `rows` counts a result's rows, to locate an error."""
        results: list[Result] = []
        for _, done in run_ahead(parse, self.blocks(start)):
            try:
                results.append(done.result())
            except RowError as error:
                raise error.located(self.name, sum(map(rows, results)) + error.row) from error
        return results

    def _read_from(self, start: int, size: int) -> Iterator[bytes]:
        """Yield the text from `start` on, with UTF-16 and UTF-32 as UTF-8, and lone CR line ends as LF."""
        decoder = codecs.getincrementaldecoder(self._encoding)() if self._encoding else None
        with open_decompressed(self.path) as file:
            while raw := file.read(size):
                data = decoder.decode(raw).encode() if decoder else raw
                yield (data.replace(b"\r", b"\n") if self._has_mac_lines else data)[start:]
                start = max(0, start - len(data))
            if decoder:
                decoder.decode(b"", final=True)  # raises if the file ends inside a character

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
