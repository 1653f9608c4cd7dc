"""The pages of one column chunk, read a stretch at a time."""

import ctypes
import os
import zlib
from collections import deque
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.parquet.kernels import kernel
from seqfeat.parquet.records import NO_CHECKSUM, SLACK, Page

MIN_STRETCH_BYTES, _MAX_PAGE_BYTES = 2 << 20, 32 << 20
CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
_MAX_PAGES = 64  # in a stretch


class UnsupportedPageError(Exception):
    """pyarrow must read this."""


class Pages:
    """Their addresses hold until `release`."""

    def __init__(self, descriptor: int, chunk: Any, share_in_batch: float) -> None:
        first, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset or 0
        self._at = dictionary if 0 < dictionary < first else first
        self._end, self._most_bytes = self._at + chunk.total_compressed_size, chunk.total_uncompressed_size
        self._descriptor, self._codec = descriptor, chunk.compression
        self._stretch_bytes = max(MIN_STRETCH_BYTES, int(chunk.total_compressed_size * share_in_batch))
        self._found: deque[Page] = deque()
        self._stretch = (pa.py_buffer(b""), 0, 0)  # with the addresses of its next page and its end
        self._held: list[pa.Buffer] = []

    def next(self) -> Page:
        """Checked, and unpacked unless it is Snappy."""
        if not self._found:
            self._find()
        page = self._found.popleft()
        if page.data_bytes > self._most_bytes:
            raise UnsupportedPageError
        if page.checksum != NO_CHECKSUM and zlib.crc32(_at(page.body, page.end)) != page.checksum % 2**32:
            raise UnsupportedPageError
        if self._codec == "SNAPPY" or not page.is_packed:
            return page
        return self._unpacked(page) if self._codec == "ZSTD" else page._replace(is_packed=0)

    def release(self) -> None:
        self._held.clear()

    def _find(self) -> None:
        """The next stretch starts with the page that this one's end cut."""
        self._held.append(self._stretch[0])
        self._scan()
        size = self._stretch_bytes
        while not self._found:
            size = min(size, self._end - self._at)
            if size <= 0 or self._at < 0:
                raise UnsupportedPageError
            buffer = pa.allocate_buffer(size + SLACK)
            read = os.preadv(self._descriptor, [memoryview(buffer)[:size]], self._at)
            self._stretch = buffer, buffer.address, buffer.address + read
            self._scan()
            if not self._found and (read < size or size == self._end - self._at or size > _MAX_PAGE_BYTES):
                raise UnsupportedPageError
            size *= 2

    def _scan(self) -> None:
        buffer, at, end = self._stretch
        if at == end:
            return
        pages, scratch = (ctypes.c_int64 * (len(Page._fields) * _MAX_PAGES))(), (ctypes.c_int64 * 16)()
        kernel("headers", "build").call_holding_gil(
            at, end, ctypes.addressof(pages), _MAX_PAGES, ctypes.addressof(scratch)
        )
        size = len(Page._fields)
        self._found.extend(Page(*pages[index * size : (index + 1) * size]) for index in range(scratch[0]))
        if self._found:
            self._at += self._found[-1].end - at
            self._stretch = buffer, self._found[-1].end, end

    def _unpacked(self, page: Page) -> Page:
        try:
            data = pa.decompress(_at(page.data, page.end), page.data_bytes, "zstd")
        except (OSError, pa.ArrowException) as error:
            raise UnsupportedPageError from error
        self._held.append(padded := pa.allocate_buffer(len(data) + SLACK))
        np.frombuffer(padded, np.uint8, len(data))[:] = np.frombuffer(data, np.uint8)
        return page._replace(data=padded.address, stored_bytes=len(data), is_packed=0)


def _at(address: int, end: int) -> Any:
    return pa.foreign_buffer(address, end - address)
