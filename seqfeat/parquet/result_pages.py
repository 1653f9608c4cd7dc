"""Parquet pages for result columns, with no encoder in the way.

A PLAIN page of a column without nulls is a header, levels that depend only on the rows' lengths, and the
values as they lie in memory.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Ragged, Values, numbers_of
from seqfeat.errors import RowError
from seqfeat.parquet import thrift
from seqfeat.parquet.levels import ListLevels, dense_levels
from seqfeat.parquet.thrift import BINARY, DATA_PAGE, I32, I64, LIST, PLAIN, RLE, STRUCT, Struct

PAGE_BYTES = 1 << 20
MAX_PAGE_BYTES = 2**31 - 2**24  # sizes are int32, and a codec may add a little

# Numbers from parquet.thrift.
_PHYSICAL_TYPES = {"int32": 1, "int64": 2, "float32": 4, "float64": 5, "float16": 7}
_CODECS = {"none": 0, "snappy": 1, "zstd": 6}

Buffer = bytes | memoryview
_Page = tuple[int, int, bytes, Array]  # its longest row, how many levels it has, those levels, and its values


@dataclass(frozen=True)
class ColumnChunk:
    buffers: list[Buffer]
    metadata: Struct  # a ColumnMetaData whose offsets count from the first buffer


class ResultPages:
    def __init__(self, column: ResultColumn, compression: str) -> None:
        self._column, self._compression = column, compression
        path = [column.name, *["list", "element"] * (column.is_list + (column.width is not None))]
        self._metadata: Struct = {
            1: (I32, _PHYSICAL_TYPES[column.dtype]),
            2: (LIST, thrift.encode((I32, [PLAIN, RLE]), LIST)),
            3: (LIST, thrift.encode((BINARY, [name.encode() for name in path]), LIST)),
            4: (I32, _CODECS[compression]),
            9: (I64, 0),  # data_page_offset
        }

    def encode(self, values: Values) -> ColumnChunk:
        column, numbers = self._column, np.ascontiguousarray(numbers_of(values))
        is_shaped = numbers.size == len(numbers) * column.values_per_row
        if numbers.dtype != column.dtype or not is_shaped or isinstance(values, Ragged) != column.is_list:
            raise TypeError(f"{numbers.dtype}{list(numbers.shape)} cannot be written as {column}")
        buffers: list[Buffer] = []
        all_places = uncompressed = 0
        pages = (
            self._list_pages(values, numbers) if isinstance(values, Ragged) else self._dense_pages(numbers)
        )
        for row, places, levels, page in pages:
            body: list[Buffer] = [levels, page.data.cast("B") if page.size else b""]
            size = sum(map(len, body))
            if size > MAX_PAGE_BYTES:
                cause = (
                    f"{column.name!r} takes 2 GB in this row, too much for Parquet. Shorten it with --last."
                )
                raise RowError(row, cause)
            if self._compression != "none":
                body = [pa.compress(b"".join(body), self._compression, asbytes=True)]
            header = _page_header(places, size, sum(map(len, body)))
            buffers += [header, *body]
            all_places += places
            uncompressed += len(header) + size
        sizes = {5: (I64, all_places), 6: (I64, uncompressed), 7: (I64, sum(map(len, buffers)))}
        return ColumnChunk(buffers, self._metadata | sizes)

    def _dense_pages(self, numbers: Array) -> Iterator[_Page]:
        page_rows = max(1, PAGE_BYTES // self._column.row_bytes)
        for start in range(0, len(numbers), page_rows):
            page = numbers[start : start + page_rows]
            yield start, page.size, dense_levels(len(page), self._column.width), page

    def _list_pages(self, lists: Ragged[Array], numbers: Array) -> Iterator[_Page]:
        """Each page holds whole rows."""
        levels = ListLevels(lists.offsets, self._column.width)
        places = levels.place_offsets
        marks = np.arange(0, places[-1], max(1, PAGE_BYTES // numbers.itemsize))
        cuts = sorted({*np.searchsorted(places, marks).tolist(), len(lists)})
        for first, stop in pairwise(cuts):
            page = numbers[lists.offsets[first] : lists.offsets[stop]]
            yield stop - 1, int(places[stop] - places[first]), levels.of(first, stop), page


@functools.lru_cache(maxsize=64)
def _page_header(values: int, size: int, stored_size: int) -> bytes:
    page = {1: (I32, values), 2: (I32, PLAIN), 3: (I32, RLE), 4: (I32, RLE)}
    return thrift.encode({1: (I32, DATA_PAGE), 2: (I32, size), 3: (I32, stored_size), 5: (STRUCT, page)})
