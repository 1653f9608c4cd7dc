"""Parquet pages for result columns, with no encoder in the way.

A PLAIN page of a column without nulls is a header, levels that depend only on the number of rows, and the
values as they lie in memory.
"""

import functools
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array
from seqfeat.io.formats import thrift
from seqfeat.io.formats.layout import ResultColumn
from seqfeat.io.formats.thrift import BINARY, I32, I64, LIST, STRUCT, Struct

PAGE_BYTES = 1 << 20

# Numbers from parquet.thrift.
_PHYSICAL_TYPES = {"int64": 2, "float32": 4, "float64": 5, "float16": 7}
_CODECS = {"none": 0, "snappy": 1, "zstd": 6}
_PLAIN, _RLE = 0, 3
_DATA_PAGE = 0

Buffer = bytes | memoryview


@dataclass(frozen=True)
class ColumnChunk:
    buffers: list[Buffer]
    metadata: Struct  # a ColumnMetaData whose offsets count from the first buffer


class DensePages:
    def __init__(self, column: ResultColumn, compression: str) -> None:
        self._column, self._compression = column, compression
        path = [column.name] if column.width is None else [column.name, "list", "element"]
        self._metadata: Struct = {
            1: (I32, _PHYSICAL_TYPES[column.dtype]),
            2: (LIST, thrift.encode((I32, [_PLAIN, _RLE]), LIST)),
            3: (LIST, thrift.encode((BINARY, [name.encode() for name in path]), LIST)),
            4: (I32, _CODECS[compression]),
            9: (I64, 0),  # data_page_offset
        }

    def encode(self, values: Array) -> ColumnChunk:
        column = self._column
        if values.dtype != column.dtype or values.size != len(values) * column.values_per_row:
            raise TypeError(f"{values.dtype}{list(values.shape)} cannot be written as {column}")
        values = np.ascontiguousarray(values)
        page_rows = max(1, PAGE_BYTES // column.row_bytes)
        buffers: list[Buffer] = []
        uncompressed = 0
        for start in range(0, len(values), page_rows):
            page = values[start : start + page_rows]
            body: list[Buffer] = [_levels(len(page), column.width), page.data.cast("B")]
            size = sum(map(len, body))
            if self._compression != "none":
                body = [pa.compress(b"".join(body), self._compression, asbytes=True)]
            header = _page_header(page.size, size, sum(map(len, body)))
            buffers += [header, *body]
            uncompressed += len(header) + size
        sizes = {5: (I64, values.size), 6: (I64, uncompressed), 7: (I64, sum(map(len, buffers)))}
        return ColumnChunk(buffers, self._metadata | sizes)


@functools.lru_cache(maxsize=64)
def _page_header(values: int, size: int, stored_size: int) -> bytes:
    page = {1: (I32, values), 2: (I32, _PLAIN), 3: (I32, _RLE), 4: (I32, _RLE)}
    return thrift.encode({1: (I32, _DATA_PAGE), 2: (I32, size), 3: (I32, stored_size), 5: (STRUCT, page)})


@functools.lru_cache(maxsize=64)
def _levels(rows: int, width: int | None) -> bytes:
    """Repetition levels, 0 for a row's first value and 1 for the rest; then definition levels, all 1."""
    if width is None:
        return b""
    if width > 32:
        repetition = (_run(1, 0) + _run(width - 1, 1)) * rows
    else:  # a bit for each value is shorter than two runs for each row
        bits = np.packbits(np.tile(np.arange(width) > 0, rows), bitorder="little").tobytes()
        repetition = thrift.varint(len(bits) << 1 | 1) + bits
    return b"".join(
        len(levels).to_bytes(4, "little") + levels for levels in (repetition, _run(rows * width, 1))
    )


def _run(length: int, level: int) -> bytes:
    return thrift.varint(length << 1) + bytes([level])
