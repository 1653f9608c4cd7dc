"""A text file as blocks of whole lines in UTF-8, however it is packed and encoded."""

import codecs
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import NamedTuple, TypeVar

from seqfeat.context import thread_count, thread_pool, warn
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

Item = TypeVar("Item")
Result = TypeVar("Result")


class Block(NamedTuple):
    offset: int
    data: bytes  # ends with a newline, and is still to be `checked`


def whole_lines(data: bytes) -> int:
    return data.rfind(b"\n") + 1


class TextFile:
    """Offsets count from the start of the unpacked text, as `blocks` gives it."""

    def __init__(self, path: File) -> None:
        self.path, self.name = path, str(path)
        with open_decompressed(path) as file:
            first = file.read(HEAD_BYTES)
        self._encoding = next((name for bom, name in _WIDE_ENCODINGS.items() if first.startswith(bom)), None)
        self._has_mac_lines = b"\r" in first and b"\n" not in first
        self.start = len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0
        self.is_seekable = not (compression_of(leading_bytes(path)) or self._encoding or self._has_mac_lines)

    def head(self, lines: int = 3) -> tuple[bytes, bool]:
        """The first lines, unchecked, and whether they are all."""
        head = b""
        for block in self.blocks(self.start, size=HEAD_BYTES):
            if head.count(b"\n") >= lines and len(head) >= HEAD_BYTES // 2:
                return head, False
            head += block.data
        return head, True

    def blocks(
        self, start: int, whole: Callable[[bytes], int] = whole_lines, size: int | None = None
    ) -> Iterator[Block]:
        """`whole` tells how many of some bytes make whole records."""
        pending, offset = b"", start
        wanted = size = size or BLOCK_BYTES
        for piece in self._pieces(start, size):
            pending += piece
            if len(pending) < wanted:
                continue
            if length := whole(pending):
                yield Block(offset, pending[:length])
                pending, offset = pending[length:], offset + length
            elif len(pending) > MAX_LINE_BYTES:
                raise self._endless(pending)
            wanted = size if length else min(2 * len(pending), MAX_LINE_BYTES + 1)
        if pending:
            pending = pending if pending.endswith(b"\n") else pending + b"\n"
            if (length := whole(pending)) < len(pending):
                raise self._endless(pending[length:])
            yield Block(offset, pending)

    def block_at(self, offset: int, length: int) -> bytes:
        with reading(self.name), self.path.open("rb") as file:
            file.seek(offset)
            data = file.read(length)
        return data if data.endswith(b"\n") else data + b"\n"

    def checked(self, data: bytes, warns: bool = True) -> bytes:
        """As UTF-8. Excel's plain CSV is Windows-1252, which has no mark to tell it by."""
        if b"\0" in data:
            raise self._not_text()
        if data.isascii():
            return data
        try:
            data.decode()
        except UnicodeDecodeError as error:
            if data.translate(None, bytes(range(32)).translate(None, b"\t\r\n")) != data:
                raise self._not_text() from error
            if not data.decode(errors="ignore").isascii() or self.start or self._encoding:
                raise self._not_utf8(data, error.start) from error
            if warns:
                warn(
                    f"{self.name} is not UTF-8, and was read as Windows-1252. If it is neither, save it as UTF-8."
                )
            try:
                return data.decode("cp1252").encode()
            except UnicodeDecodeError:
                raise self._not_utf8(data, error.start) from error
        return data

    def parsed(
        self, start: int, parse: Callable[[Block], Result], rows: Callable[[Result], int]
    ) -> list[Result]:
        """Every block from `start`. `rows` counts a result's, so that an error can name its row."""
        results: list[Result] = []
        for _, done in in_order(parse, self.blocks(start)):
            try:
                results.append(done.result())
            except RowError as error:
                raise error.located(self.name, sum(map(rows, results)) + error.row) from error
        return results

    def _pieces(self, start: int, size: int) -> Iterator[bytes]:
        decoder = codecs.getincrementaldecoder(self._encoding)() if self._encoding else None
        with open_decompressed(self.path) as file:
            while True:
                raw = file.read(size)
                piece = decoder.decode(raw, final=not raw).encode() if decoder else raw
                if not raw:
                    return
                yield (piece.replace(b"\r", b"\n") if self._has_mac_lines else piece)[start:]
                start = max(0, start - len(piece))

    def _endless(self, line: bytes) -> DataError:
        if b"\0" in line:
            return self._not_text()
        text = shown(line[:200].partition(b"\n")[0].decode(errors="replace"))
        if b"\n" in line:
            return DataError(f"{self.name}: a quote in the line {text} is not closed where its cell ends.")
        return DataError(f"{self.name}: the line {text} is over the limit of {MAX_LINE_BYTES >> 20} MB.")

    def _not_text(self) -> DataError:
        return DataError(f"{self.name} is damaged, or is neither text nor a format that seqfeat reads.")

    def _not_utf8(self, data: bytes, position: int) -> DataError:
        near = data[max(0, position - 20) : position + 20].decode(errors="replace")
        return DataError(f"{self.name} is damaged, or is not UTF-8, near {near!r}. Save it as UTF-8.")


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[tuple[Item, Future[Result]]]:
    """On all cores, and only a few items ahead of the caller."""
    ahead: deque[tuple[Item, Future[Result]]] = deque()
    with thread_pool() as workers:
        for item in items:
            ahead.append((item, workers.submit(work, item)))
            if len(ahead) > thread_count():
                yield ahead.popleft()
        yield from ahead
