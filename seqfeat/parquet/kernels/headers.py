"""This kernel finds the pages in part of a column chunk, by parsing their Thrift headers."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import load_8, pointer
from seqfeat.jit.translate import inlined
from seqfeat.parquet import thrift
from seqfeat.parquet.kernels.runs import varint
from seqfeat.parquet.pages import NO_CHECKSUM, PAGE, UNCOMPRESSED, ZSTD
from seqfeat.parquet.thrift import DATA_PAGE, DATA_PAGE_V2, DICTIONARY_PAGE, RLE

# A header's fields are kept by their ids, and those of its kind's own struct after them.
_KIND, _SIZE, _STORED, _CHECKSUM, _OF_DATA, _OF_DICTIONARY, _OF_DATA_V2 = 1, 2, 3, 4, 5, 7, 8
_OWN = 8
_COUNT, _ENCODING, _DEFINITION_ENCODING, _REPETITION_ENCODING = range(_OWN + 1, _OWN + 5)
_NULLS, _ROWS, _ENCODING_V2, _DEFINITION_BYTES, _REPETITION_BYTES, _IS_COMPRESSED = range(_OWN + 2, _OWN + 8)
_ABSENT = NO_CHECKSUM


@inlined
def _read_fields(at: int, end: int, fields: Any) -> Any:
    """Read one header into `fields`. Return the address after it, or 0 if it is cut short or unknown."""
    for index in range(2 * _OWN):
        fields[index] = _ABSENT
    depth = outer = inner = 0
    while at < end:
        step, type_ = load_8(at) >> 4, load_8(at) & 15
        at += 1
        if type_ == 0:
            if depth == 0:
                return at
            depth -= 1
            continue
        outer, inner = (outer + step, 0) if depth == 0 else (outer, inner + step * (depth == 1))
        value = np.int64(type_ == thrift.TRUE)
        if step == 0 or outer > _OF_DATA_V2 or inner > _OWN:
            return 0
        if type_ == thrift.I32 or type_ == thrift.I64 or type_ == thrift.BINARY:
            value, at = varint(at, end)
            if value < 0 or value >> 32 or (type_ != thrift.I32 and depth < 2):
                return 0
            at += value * (type_ == thrift.BINARY)
            value = value >> 1 ^ -(value & 1)
        elif type_ == thrift.STRUCT and depth < 2:
            if depth == 0:
                fields[0] = outer
            depth += 1
            continue
        elif type_ != thrift.TRUE and type_ != thrift.FALSE:
            return 0
        if depth == 0 and outer <= _CHECKSUM and type_ == thrift.I32:
            fields[outer] = value
        elif depth == 1 and inner < _OWN:
            fields[_OWN + inner] = value
        elif depth < 2:
            return 0
    return 0


@inlined
def _describe(page: Any, fields: Any, body: int, codec: int) -> bool:
    """Fill in `page` from its header's fields, and return whether it is a kind of page that we know."""
    kind, own = fields[_KIND], fields[0]
    page.kind, page.levels, page.checksum, page.address = kind, fields[_COUNT], fields[_CHECKSUM], body
    page.encoding, page.codec = fields[_ENCODING], codec
    page.level_bytes = page.repetition_bytes = page.definition_bytes = 0
    if kind == DATA_PAGE_V2:
        page.encoding, page.codec = fields[_ENCODING_V2], codec if fields[_IS_COMPRESSED] else UNCOMPRESSED
        page.repetition_bytes, page.definition_bytes = fields[_REPETITION_BYTES], fields[_DEFINITION_BYTES]
        page.level_bytes = page.repetition_bytes + page.definition_bytes
        lowest = min(fields[_NULLS], fields[_ROWS], page.repetition_bytes, page.definition_bytes)
        is_known = own == _OF_DATA_V2 and lowest >= 0
    elif kind == DATA_PAGE:
        # Spark names another encoding for levels that a column does not have. Negative lengths say so.
        page.repetition_bytes = -np.int64(fields[_REPETITION_ENCODING] != RLE)
        page.definition_bytes = -np.int64(fields[_DEFINITION_ENCODING] != RLE)
        is_known = own == _OF_DATA and min(fields[_REPETITION_ENCODING], fields[_DEFINITION_ENCODING]) >= 0
    else:
        is_known = own == _OF_DICTIONARY and kind == DICTIONARY_PAGE
    page.stored_bytes, page.data_bytes = fields[_STORED] - page.level_bytes, fields[_SIZE] - page.level_bytes
    is_known &= page.codec != UNCOMPRESSED or page.stored_bytes == page.data_bytes
    return bool(is_known and min(page.levels, page.stored_bytes, page.data_bytes) >= 0)


def build_page_finder() -> Any:
    """Build the kernel that fills a page table."""

    def find_pages(at: int, end: int, codec: int, pages_address: int, room: int, scratch: int) -> None:
        """List pages up to the first that is cut short or unknown, and put their `Summary` in `scratch`."""
        pages, fields = pointer(pages_address, PAGE), pointer(scratch, np.int64)
        found = levels = dictionaries = checksums = zstd_bytes = max_levels = max_bytes = 0
        while found < room:
            body, page = _read_fields(at, end, fields), pages[found]
            if body == 0 or not _describe(page, fields, body, codec) or body + fields[_STORED] > end:
                break
            at, found = body + fields[_STORED], found + 1
            levels += page.levels * (page.kind != DICTIONARY_PAGE)
            dictionaries += page.kind == DICTIONARY_PAGE
            checksums += page.checksum != NO_CHECKSUM
            zstd_bytes += (page.level_bytes + page.data_bytes) * (page.codec == ZSTD)
            max_levels, max_bytes = max(max_levels, page.levels), max(max_bytes, page.data_bytes)
        fields[0], fields[1], fields[2], fields[3] = found, at, levels, dictionaries
        fields[4], fields[5], fields[6], fields[7] = checksums, zstd_bytes, max_levels, max_bytes

    return find_pages
