"""This module writes result columns as Parquet pages, without copying or encoding their values.

A PLAIN page of a column without nulls is a header, levels that depend only on the rows' lengths, and the
values as they lie in memory.
"""

import functools
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqfeat.data.arrays import Array, Positions, offsets_of
from seqfeat.data.layout import ArrowColumn, ResultColumn
from seqfeat.data.ragged import Ragged, Values, numbers_of
from seqfeat.errors import RowError
from seqfeat.parquet import thrift
from seqfeat.parquet.page_format import (
    CODECS,
    PHYSICAL_TYPES,
    PageFormat,
    packed_run,
    page_header,
    repeated_run,
    with_length,
)
from seqfeat.parquet.thrift import BINARY, I32, I64, LIST, PLAIN, RLE, Struct
from seqfeat.storage.appender import Buffer

PAGE_BYTES = 1 << 20
_MAX_PACKED_ROW = 128  # values; up to this, a bit for each is quicker to make than two runs for each row
MAX_PAGE_BYTES = 2**31 - 2**24  # sizes are int32, and a codec may add a little

_Page = tuple[int, int, bytes, Array]  # its longest row, how many levels it has, those levels, and its values


class ResultPages:
    """This class turns the values of one result column into a column chunk."""

    def __init__(self, column: ResultColumn, stored: PageFormat) -> None:
        self._column, self._stored = column, stored
        # Vectors add a definition level, and so do entries that may be null.
        self._deepest = 2 if column.width or isinstance(column, ArrowColumn) else 1
        path = [column.name, *["list", "element"] * (column.is_list + (column.width is not None))]
        self._metadata: Struct = {
            1: (I32, PHYSICAL_TYPES[column.dtype]),
            2: (LIST, thrift.encode((I32, [PLAIN, RLE]), LIST)),
            3: (LIST, thrift.encode((BINARY, [name.encode() for name in path]), LIST)),
            4: (I32, CODECS[stored.compression]),
            9: (I64, 0),  # data_page_offset
        }

    def encode(self, values: Values) -> tuple[list[Buffer], Struct]:
        """Return the chunk's buffers, and its ColumnMetaData, whose offsets count from the first buffer."""
        column, numbers = self._column, np.ascontiguousarray(numbers_of(values))
        is_shaped = numbers.size == len(numbers) * column.values_per_row
        if numbers.dtype != column.dtype or not is_shaped or isinstance(values, Ragged) != column.is_list:
            raise TypeError(f"{numbers.dtype}{list(numbers.shape)} cannot be written as {column}")
        is_bare = self._stored == PageFormat("none", checksums=False)
        if is_bare and not column.is_list and column.row_bytes <= PAGE_BYTES:
            return self._as_they_lie(numbers)
        buffers: list[Buffer] = []
        total_levels = uncompressed = 0
        pages = self._list_pages(values, numbers) if isinstance(values, Ragged) else self._flat_pages(numbers)
        for row, count, levels, page in pages:
            body: list[Buffer] = [levels, page.data.cast("B") if page.size else b""]
            if sum(map(len, body)) > MAX_PAGE_BYTES:
                cause = f"{column.name!r} takes 2 GB in this row, which is too much for Parquet."
                raise RowError(row, f"{cause} Shorten it with --last.")
            stored, size = self._stored.page(body, count)
            buffers += stored
            total_levels += count
            uncompressed += size
        return buffers, self._with_sizes(total_levels, uncompressed, sum(map(len, buffers)))

    def _as_they_lie(self, numbers: Array) -> tuple[list[Buffer], Struct]:
        """Encode the commonest kind of column with little Python, since all its full pages start alike."""
        buffers: list[Buffer] = []
        width, row_bytes = self._column.width, self._column.row_bytes
        data, step = numbers.reshape(-1).view(np.uint8).data, PAGE_BYTES // row_bytes * row_bytes
        for page in [data[start : start + step] for start in range(0, len(data), step)]:
            buffers += _start_of_page(len(page) // row_bytes, width, len(page)), page
        size = sum(map(len, buffers))
        return buffers, self._with_sizes(numbers.size, size, size)

    def _with_sizes(self, levels: int, uncompressed: int, stored: int) -> Struct:
        return self._metadata | {5: (I64, levels), 6: (I64, uncompressed), 7: (I64, stored)}

    def _flat_pages(self, numbers: Array) -> Iterator[_Page]:
        """Cut a column that has one number or one vector in each row into pages."""
        page_rows = max(1, PAGE_BYTES // self._column.row_bytes)
        for start in range(0, len(numbers), page_rows):
            page = numbers[start : start + page_rows]
            yield start, page.size, _dense_levels(len(page), self._column.width), page

    def _list_pages(self, lists: Ragged[Array], numbers: Array) -> Iterator[_Page]:
        """Cut a column of lists into pages of whole rows.

        An empty row takes one place, with both levels 0. Every value has the deepest definition level.
        A value's repetition level is 0 where it starts a row, 1 where it starts an entry, and otherwise 2.
        """
        lengths, width = np.diff(lists.offsets), self._column.width
        places = np.maximum(lengths * (width or 1), 1)
        vectors = _vector_repetition(lists.offsets, lengths == 0, width) if width and width > 1 else None
        starts = offsets_of(places)
        marks = np.arange(0, starts[-1], max(1, PAGE_BYTES // numbers.itemsize))
        for first, stop in pairwise(sorted({*np.searchsorted(starts, marks).tolist(), len(lists)})):
            page = numbers[lists.offsets[first] : lists.offsets[stop]]
            own = starts[first : stop + 1] - starts[first]
            levels = vectors.of(first, stop) if vectors else _repetition(own, takes_one_bit=not width)
            levels += _definition(own, lengths[first:stop] > 0, self._deepest)
            yield stop - 1, int(starts[stop] - starts[first]), levels, page


@functools.lru_cache(maxsize=64)
def _start_of_page(rows: int, width: int | None, value_bytes: int) -> Buffer:
    """Return the header and the levels of a dense page that is not compressed."""
    levels = _dense_levels(rows, width)
    size = len(levels) + value_bytes
    return page_header(rows * (width or 1), size, size) + levels


@functools.lru_cache(maxsize=64)
def _dense_levels(rows: int, width: int | None) -> bytes:
    """Encode the repetition levels, 0 where a row starts and else 1, then the definition levels, all 1."""
    if width is None:
        return b""
    if width > 32:
        repetition = (repeated_run(1, 0) + repeated_run(width - 1, 1)) * rows
    else:  # a bit for each value is shorter than two runs for each row
        repetition = packed_run(np.tile(np.arange(width) > 0, rows))
    return with_length(repetition) + with_length(repeated_run(rows * width, 1))


class _ByRow(NamedTuple):
    """These runs of levels never cross the end of a row, so any page's levels are a slice of them."""

    data: Array
    offsets: Positions

    def of(self, first: int, stop: int) -> bytes:
        return with_length(self.data[self.offsets[first] : self.offsets[stop]].tobytes())


def _vector_repetition(offsets: Positions, is_empty: Array, width: int) -> _ByRow:
    """Encode two runs for each vector. They are always the same bytes, except where a row starts."""
    vector, empty = repeated_run(1, 1) + repeated_run(width - 1, 2), repeated_run(1, 0)
    data = np.frombuffer(bytearray(vector) * int(offsets[-1]), np.uint8)
    starts = offsets * len(vector)
    data[starts[:-1][~is_empty] + 1] = 0
    if is_empty.any():
        places = starts[:-1][is_empty]
        data = np.insert(data, np.repeat(places, len(empty)), np.frombuffer(empty * len(places), np.uint8))
    return _ByRow(data, starts + offsets_of(is_empty) * len(empty))


def _repetition(offsets: Positions, takes_one_bit: bool) -> bytes:
    """Encode 0 where each row starts and else 1, for rows whose levels lie between `offsets`."""
    places = np.diff(offsets)
    if not takes_one_bit or offsets[-1] > _MAX_PACKED_ROW * len(places):
        lengths = np.column_stack([np.ones_like(places), places - 1]).ravel()
        return with_length(_runs(lengths, np.arange(len(lengths)) & 1))
    levels = np.ones(offsets[-1], np.bool_)
    levels[offsets[:-1]] = False
    return with_length(packed_run(levels))


def _definition(offsets: Positions, has_values: Array, deepest: int) -> bytes:
    """Encode one run for each stretch of rows that all have values, or that all are empty."""
    firsts = np.flatnonzero(np.concatenate([[True], has_values[1:] != has_values[:-1], [True]]))
    return with_length(_runs(np.diff(offsets[firsts]), has_values[firsts[:-1]] * deepest))


def _runs(lengths: Positions, levels: Array) -> bytes:
    """Encode runs as `repeated_run` does, and skip those of length 0."""
    headers = lengths[:, None] << 1
    rests = headers >> np.arange(0, max(1, int(headers.max(initial=0)).bit_length()), 7)
    data = np.empty((len(lengths), rests.shape[1] + 1), np.uint8)
    data[:, :-1], data[:, -1] = rests & 0x7F | (rests > 0x7F) << 7, levels
    return data[np.concatenate([rests, headers], axis=1) > 0].tobytes()
