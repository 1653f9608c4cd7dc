"""This module reads the pages of a column chunk into a page table, without decoding their values."""

import ctypes
import os
import zlib
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Positions, allocate
from seqfeat.jit.loader import address
from seqfeat.parquet.kernels import kernel

MIN_WINDOW_BYTES, _MAX_PAGE_BYTES = 2 << 20, 32 << 20
SLACK = 64  # a kernel may read this many bytes past the end of a page, and uses none of them
NO_CHECKSUM = -(2**40)
CODECS = ("UNCOMPRESSED", "SNAPPY", "ZSTD")
UNCOMPRESSED, SNAPPY, ZSTD = range(len(CODECS))
_HEADERS_PER_CALL = 64


class UnsupportedPageError(Exception):
    """Our decoder does not know or does not trust a page, so pyarrow must read it."""


class Page(NamedTuple):
    """A page is one entry of a page table. Its positions all follow from `address`, so it can be moved."""

    kind: int
    levels: int  # or the values of a dictionary
    encoding: int
    codec: int
    checksum: int
    address: int  # of the first byte after its header
    level_bytes: int  # in version 2 the levels come first, and are never compressed
    repetition_bytes: int  # of those
    definition_bytes: int
    stored_bytes: int  # of all the rest
    data_bytes: int  # of the rest, once it is decompressed


PAGE = np.dtype([(name, np.int64) for name in Page._fields])
HeldPage = tuple[Page, pa.Buffer]  # a page, and the buffer that it lies in


def read_pages(descriptor: int, chunk: Any, batch_fraction: float) -> Iterator[HeldPage]:
    """Yield the pages of a column chunk with their checksums verified, reading a batch's bytes at a time."""
    first, dictionary = chunk.data_page_offset, chunk.dictionary_page_offset or 0
    at = dictionary if 0 < dictionary < first else first
    end, codec = at + chunk.total_compressed_size, CODECS.index(chunk.compression)
    size = window = max(MIN_WINDOW_BYTES, int(chunk.total_compressed_size * batch_fraction))
    while (size := min(size, end - at)) > 0 and at >= 0:
        buffer, used = pa.allocate_buffer(size + SLACK), 0
        read = os.preadv(descriptor, [memoryview(buffer)[:size]], at)
        while used < read and (pages := _find_pages(buffer.address + used, buffer.address + read, codec)):
            for page in pages:
                body = pa.foreign_buffer(page.address, page.level_bytes + page.stored_bytes)
                is_intact = page.checksum == NO_CHECKSUM or zlib.crc32(body) == page.checksum % 2**32
                if not is_intact or page.data_bytes > chunk.total_uncompressed_size:
                    raise UnsupportedPageError
                yield page, buffer
            used = page.address + len(body) - buffer.address
        if not used and (read < size or size == end - at or size > _MAX_PAGE_BYTES):
            break
        at, size = at + used, window if used else 2 * size  # the next read starts at the page that was cut
    raise UnsupportedPageError


def decompressed(held: HeldPage) -> HeldPage:
    """Return the page with no compression, in a buffer of its own if it had any."""
    if (page := held[0]).codec == UNCOMPRESSED:
        return held
    buffer = pa.allocate_buffer(page.level_bytes + page.data_bytes + SLACK)
    data = buffer.address + page.level_bytes
    ctypes.memmove(buffer.address, page.address, page.level_bytes)
    if page.codec == SNAPPY:
        _scan(page, data)
    else:
        stored = pa.foreign_buffer(page.address + page.level_bytes, page.stored_bytes)
        try:
            whole = pa.decompress(stored, page.data_bytes, "zstd")
        except (OSError, pa.ArrowException) as error:
            raise UnsupportedPageError from error
        ctypes.memmove(data, whole.address, page.data_bytes)
    return page._replace(codec=UNCOMPRESSED, address=buffer.address, stored_bytes=page.data_bytes), buffer


def find_rows(page: Page, max_rows: int) -> Positions:
    """Return the levels at which rows start in a page of lists. This decompresses only the levels."""
    starts = allocate((min(page.levels, max_rows) + 1,), np.int64)
    scratch = pa.allocate_buffer(page.data_bytes + SLACK)
    return starts[: _scan(page, scratch.address, address(starts), len(starts) - 1)]


def _scan(page: Page, out: int, starts: int = 0, room: int = 0) -> int:
    """Decompress a page to the address `out` or, given `starts`, find its rows and return their number."""
    record = array("q", (*page, 0))
    first = record.buffer_info()[0]
    kernel("decode_pages", "build_scanner")(first, out, starts, room, first + PAGE.itemsize)
    if record[-1] < 0:
        raise UnsupportedPageError
    return record[-1]


def _find_pages(at: int, end: int, codec: int) -> list[Page]:
    """Parse the page headers between two addresses, up to the first page that is cut short or unknown."""
    size, room = len(Page._fields), _HEADERS_PER_CALL
    table, scratch = (ctypes.c_int64 * (size * room))(), (ctypes.c_int64 * 16)()
    find = kernel("headers", "build_page_finder")
    find.call_holding_gil(at, end, codec, ctypes.addressof(table), room, ctypes.addressof(scratch))
    return [Page(*table[index * size : (index + 1) * size]) for index in range(scratch[0])]
