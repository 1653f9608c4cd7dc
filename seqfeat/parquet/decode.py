"""One column chunk as Arrow arrays, of as many rows at a time as are asked for."""

import ctypes
import math
from array import array
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.parquet.kernels import kernel
from seqfeat.parquet.page_types import DICTIONARY_PAGE
from seqfeat.parquet.pages import CODECS, Pages, UnsupportedPageError
from seqfeat.parquet.records import COLUMN, SLACK, Page

_STORED_AS = {
    pa.int64(): "INT64",
    pa.uint64(): "INT64",
    pa.int32(): "INT32",
    pa.uint32(): "INT32",
    pa.float32(): "FLOAT",
    pa.float64(): "DOUBLE",
}
_ENCODINGS = {"PLAIN", "PLAIN_DICTIONARY", "RLE_DICTIONARY", "RLE", "BIT_PACKED"}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_OFFSET_BYTES = {pa.ListType: 4, pa.LargeListType: 8}
_BATCHES_IN_PAGE = 4  # a page is decoded whole, so one that is larger would break the memory budget
_SMALL_PAGE = 1 << 18  # values


class _State(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in COLUMN.names or ())


def can_decode(field: pa.Field, leaf: Any, chunk: Any) -> bool:
    """`leaf` is the field's only column in the Parquet schema."""
    is_list = isinstance(field.type, _LISTS)
    item = field.type.value_field if is_list else field
    return bool(
        not isinstance(item.type, pa.BaseExtensionType)
        and _STORED_AS.get(item.type) == leaf.physical_type == chunk.physical_type
        and (leaf.max_repetition_level, leaf.max_definition_level) == (is_list, _value_level(field))
        and chunk.compression in CODECS
        and _ENCODINGS.issuperset(chunk.encodings)
    )


def _value_level(field: pa.Field) -> int:
    return int(
        field.nullable + (1 + field.type.value_field.nullable if isinstance(field.type, _LISTS) else 0)
    )


class Column:
    """Each call into NumPy or Arrow gives up the interpreter lock, so the kernel does all that it can."""

    def __init__(self, field: pa.Field, descriptor: int, chunk: Any, rows: int, batch_rows: int) -> None:
        self._type, self._is_list = field.type, isinstance(field.type, _LISTS)
        self._item = field.type.value_type if self._is_list else field.type
        self._pages = Pages(descriptor, chunk, share_in_batch=batch_rows / rows)
        self._rows_left, self._levels_per_row = rows, chunk.num_values / rows
        self._most_levels = max(_SMALL_PAGE, _BATCHES_IN_PAGE * batch_rows * self._levels_per_row)
        self._state = _State(
            is_list=self._is_list,
            empty_level=field.nullable if self._is_list else -1,
            value_level=_value_level(field),
            offset_bytes=_OFFSET_BYTES.get(type(field.type), 0),
            list_size=getattr(field.type, "list_size", 0),
            dictionary_count=-1,
            levels_left=chunk.num_values,
        )
        self._dictionary: pa.Buffer | None = None
        self._buffer: pa.Buffer | None = None  # the values, and after them the starts, nulls and scratch

    def take(self, rows: int) -> pa.Array:
        state, width = self._state, self._item.byte_width
        offset_bytes = (rows + 1) * state.offset_bytes
        bounds = pa.py_buffer(np.empty(offset_bytes + rows // 8 + 1, np.uint8))  # the offsets, then validity
        state.taken_values = -1
        while state.taken_values < 0:
            self._decode(self._next_pages(rows - self._whole_rows()), rows, bounds.address, offset_bytes)
        self._rows_left -= rows
        if not self._rows_left and (self._whole_rows() or state.levels_left):
            raise UnsupportedPageError

        assert self._buffer is not None
        own = self._buffer.slice((state.first_value - state.taken_values) * width, state.taken_values * width)
        values = pa.Array.from_buffers(self._item, state.taken_values, [None, own], 0)
        if not self._is_list:
            return values
        buffers = [bounds.slice(offset_bytes) if state.taken_nulls else None]
        buffers += [bounds.slice(0, offset_bytes)] * bool(offset_bytes)
        return pa.Array.from_buffers(self._type, rows, buffers, state.taken_nulls, children=[values])

    def _whole_rows(self) -> int:
        """The last list may go on in the next page."""
        state = self._state
        if not self._is_list:
            return int(state.value_count - state.first_value)
        return max(0, int(state.row_count - state.first_row - bool(state.levels_left)))

    def _next_pages(self, rows: int) -> list[Page]:
        """Enough, most likely, for `rows` more."""
        state, pages = self._state, []
        wanted = math.inf if rows + self._whole_rows() == self._rows_left else rows * self._levels_per_row
        while rows > 0 and wanted >= 0 and state.levels_left > 0:
            pages.append(page := self._pages.next())
            if max(page.levels, page.data_bytes / 16) > self._most_levels:
                raise UnsupportedPageError
            if page.kind == DICTIONARY_PAGE:
                self._make_dictionary(page, is_first=len(pages) == 1 and self._buffer is None)
            else:
                wanted, state.levels_left = wanted - page.levels, state.levels_left - page.levels
        if state.levels_left < 0 or (rows > 0 and not pages):
            raise UnsupportedPageError
        return pages

    def _make_dictionary(self, page: Page, is_first: bool) -> None:
        if not is_first:
            raise UnsupportedPageError
        self._dictionary = pa.allocate_buffer(page.data_bytes)
        self._state.dictionary, self._state.dictionary_count = self._dictionary.address, page.levels

    def _decode(self, pages: list[Page], rows: int, bounds: int, offset_bytes: int) -> None:
        state, previous = self._state, self._buffer  # which the kernel copies from
        places = self._make_room(pages) if pages else (0, 0, 0)
        records = array("q", chain.from_iterable(pages))
        decode = kernel("decode_pages", "build", self._item.byte_width)
        decode(
            ctypes.addressof(state),
            records.buffer_info()[0],
            len(pages),
            *places,
            rows,
            bounds,
            bounds + offset_bytes,
        )
        del previous
        self._pages.release()
        if state.has_failed:
            raise UnsupportedPageError

    def _make_room(self, pages: list[Page]) -> tuple[int, int, int]:
        """A new buffer, as earlier arrays share the old. Gives the addresses of values, starts and nulls."""
        state, levels = self._state, sum(page.levels for page in pages if page.kind != DICTIONARY_PAGE)
        state.row_room = min(state.row_count - state.first_row + levels, self._rows_left) * self._is_list
        starts = (state.value_count - state.first_value + levels) * self._item.byte_width + 7 & ~7
        is_null = starts + 8 * (state.row_room + 1)
        scratch = is_null + state.row_room
        self._buffer = pa.allocate_buffer(scratch + max(page.data_bytes for page in pages) + SLACK)
        values = self._buffer.address
        state.scratch = values + scratch
        return values, values + starts, values + is_null
