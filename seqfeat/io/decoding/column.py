"""One column chunk as Arrow arrays, of as many rows at a time as are asked for."""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.arrays import bitmap
from seqfeat.io.decoding.kernels import kernel
from seqfeat.io.decoding.pages import CODECS, Page, Pages, UnusualError
from seqfeat.io.decoding.records import COLUMN, DICTIONARY_PAGE, SLACK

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
_BATCHES_IN_PAGE = 4  # a page is decoded whole, so one that is larger would break the memory budget
_SMALL_PAGE = 1 << 18  # values


class _State(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in COLUMN.names or ())


def is_usual(field: pa.Field, leaf: Any, chunk: Any) -> bool:
    """`leaf` is the field's only column in the Parquet schema."""
    is_list = isinstance(field.type, _LISTS)
    item = field.type.value_field if is_list else field
    return bool(
        isinstance(item.type, pa.DataType)
        and not isinstance(item.type, pa.BaseExtensionType)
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
    def __init__(self, field: pa.Field, descriptor: int, chunk: Any, rows: int, batch_rows: int) -> None:
        self._type, self._is_list = field.type, isinstance(field.type, _LISTS)
        self._item = field.type.value_type if self._is_list else field.type
        self._pages = Pages(descriptor, chunk, share_in_batch=batch_rows / rows)
        self._levels_left, self._rows_left, self._levels_per_row = (
            chunk.num_values,
            rows,
            chunk.num_values / rows,
        )
        self._most_levels = max(_SMALL_PAGE, _BATCHES_IN_PAGE * batch_rows * self._levels_per_row)
        self._state = _State(
            is_list=self._is_list,
            empty_level=field.nullable if self._is_list else -1,
            value_level=_value_level(field),
            dictionary_count=-1,
        )
        self._dictionary = self._values = self._starts = self._is_null = pa.py_buffer(b"")
        self._first_row = self._first_value = 0  # of those decoded, the next to be taken

    def take(self, rows: int) -> pa.Array:
        while (held := self._whole_rows()) < rows:
            if not self._levels_left:
                raise UnusualError
            self._decode(self._next_pages(rows - held))
        self._rows_left -= rows
        if not self._rows_left and (held > rows or self._levels_left):
            raise UnusualError
        return self._lists(rows) if self._is_list else self._numbers(rows)

    def _whole_rows(self) -> int:
        """The last list may go on in the next page."""
        if not self._is_list:
            return int(self._state.value_count - self._first_value)
        return max(0, int(self._state.row_count - self._first_row - bool(self._levels_left)))

    def _next_pages(self, rows: int) -> list[Page]:
        """Enough, most likely, for `rows` more."""
        pages, wanted = [], rows * self._levels_per_row
        while wanted >= 0 and self._levels_left:
            pages.append(page := self._pages.next())
            if max(page.levels, page.data_bytes / 16) > self._most_levels:
                raise UnusualError
            if page.kind == DICTIONARY_PAGE:
                self._make_dictionary(page, is_first=len(pages) == 1)
                continue
            wanted, self._levels_left = wanted - page.levels, self._levels_left - page.levels
            if self._levels_left < 0:
                raise UnusualError
        return pages

    def _make_dictionary(self, page: Page, is_first: bool) -> None:
        if self._state.dictionary_count >= 0 or self._values.size or not is_first:
            raise UnusualError
        self._dictionary = pa.allocate_buffer(page.data_bytes)
        self._state.dictionary, self._state.dictionary_count = self._dictionary.address, page.levels

    def _decode(self, pages: list[Page]) -> None:
        state = self._state
        self._make_room(sum(page.levels for page in pages if page.kind != DICTIONARY_PAGE))
        scratch = pa.allocate_buffer(max(page.data_bytes for page in pages) + SLACK)
        records = (ctypes.c_int64 * (len(pages) * len(Page._fields)))(
            *(each for page in pages for each in page)
        )
        state.scratch = scratch.address
        kernel("pages", "build", self._item.byte_width)(
            ctypes.addressof(state), ctypes.addressof(records), len(pages)
        )
        self._pages.release()
        if state.has_failed:
            raise UnusualError

    def _make_room(self, levels: int) -> None:
        """New buffers, which begin with what has not been taken. The old ones belong to earlier arrays."""
        state, width = self._state, self._item.byte_width
        state.value_count -= self._first_value
        self._values = _moved(self._values, self._first_value, state.value_count, levels, width)
        if self._is_list:
            state.row_count -= self._first_row
            state.row_room = min(state.row_count + levels, self._rows_left)
            more = state.row_room - state.row_count + 1
            self._starts = _moved(self._starts, self._first_row, state.row_count, more, 8)
            self._is_null = _moved(self._is_null, self._first_row, state.row_count, more, 1)
            np.frombuffer(self._starts, np.int64, state.row_count)[:] -= self._first_value
        state.values, state.starts, state.is_null = (
            self._values.address,
            self._starts.address,
            self._is_null.address,
        )
        self._first_row = self._first_value = 0

    def _numbers(self, count: int) -> pa.Array:
        width = self._item.byte_width
        values = self._values.slice(self._first_value * width, count * width)
        self._first_value += count
        return pa.Array.from_buffers(self._item, count, [None, values], 0)

    def _lists(self, rows: int) -> pa.Array:
        starts = np.frombuffer(self._starts, np.int64, rows + 1, 8 * self._first_row)
        is_null = np.frombuffer(self._is_null, np.bool_, rows, self._first_row)
        validity = bitmap(~is_null) if self._state.has_nulls and is_null.any() else None
        count, buffers = int(starts[-1]) - self._first_value, [validity]
        if isinstance(self._type, pa.FixedSizeListType):
            if validity or (np.diff(starts) != self._type.list_size).any():
                raise UnusualError
        elif count >= 2**31:
            raise UnusualError
        else:
            offsets = np.empty(rows + 1, np.int64 if isinstance(self._type, pa.LargeListType) else np.int32)
            buffers.append(
                pa.py_buffer(np.subtract(starts, self._first_value, out=offsets, casting="unsafe"))
            )
        self._first_row += rows
        return pa.Array.from_buffers(self._type, rows, buffers, children=[self._numbers(count)])


def _moved(buffer: pa.Buffer, first: int, count: int, more: int, width: int) -> pa.Buffer:
    larger = pa.allocate_buffer((count + more) * width)
    if count:
        ctypes.memmove(larger.address, buffer.address + first * width, count * width)
    return larger
