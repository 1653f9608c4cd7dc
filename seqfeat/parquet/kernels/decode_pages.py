"""Appends pages to a column's rows and values, and takes rows off their front."""

from typing import Any

import numba
import numpy as np

from seqfeat.jit.memory import inlined, load_32, memmove, pointer, untyped
from seqfeat.parquet.kernels import runs, snappy
from seqfeat.parquet.page_types import DATA_PAGE, DICTIONARY_PAGE, PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY
from seqfeat.parquet.records import COLUMN, PAGE


@inlined
def _levels(at: int, end: int, is_there: bool) -> Any:
    """Their start and end. In version 1 they follow their length, which may point past `end`."""
    if not is_there:
        return at, at
    return at + 4, at + 4 + (load_32(at) if at + 4 <= end else 0)


@inlined
def _add_rows(column: Any, page: Any, data: int, end: int) -> Any:
    """Gives the address of the values, and their number or -1."""
    repetitions, repetitions_end = page.body, page.body + page.repetition_bytes
    definitions, definitions_end = repetitions_end, repetitions_end + page.definition_bytes
    if page.kind == DATA_PAGE:
        repetitions, repetitions_end = _levels(data, end, column.is_list != 0)
        definitions, definitions_end = _levels(repetitions_end, end, column.value_level > 0)
        data = definitions_end
        if data > end or page.repetition_bytes * column.is_list or page.definition_bytes * column.value_level:
            return data, -1
    starts, rows = pointer(column.starts + 8 * column.row_count, np.int64), 0
    if column.is_list:
        rows = runs.find_rows(
            repetitions, repetitions_end, page.levels, starts, column.row_room - column.row_count
        )
        if rows < 0:
            return data, -1
        # A row may go on from the page before, if it began with a value.
        goes_on = page.levels > 0 and (rows == 0 or starts[0] > 0)
        if goes_on and (column.row_count == 0 or starts[-1] == column.value_count):
            return data, -1
    count = runs.place_rows(definitions, definitions_end, page.levels, column, starts, rows)
    column.row_count += rows
    return data, count


@inlined
def _move_into(column: Any, values: int, starts: int, is_null: int, value_bytes: int) -> None:
    """What has not been taken goes to the front of those buffers."""
    column.value_count -= column.first_value
    column.row_count -= column.first_row
    memmove(values, column.values + column.first_value * value_bytes, column.value_count * value_bytes)
    memmove(is_null, column.is_null + column.first_row, column.row_count)
    old, new = pointer(column.starts, np.int64), pointer(starts, np.int64)
    for row in range(column.row_count):
        new[row] = old[column.first_row + row] - column.first_value
    column.values, column.starts, column.is_null = values, starts, is_null
    column.first_value = column.first_row = 0


@inlined
def _take_lists(column: Any, rows: int, offsets: int, validity: int) -> None:
    starts, bits = pointer(column.starts + 8 * column.first_row, np.int64), pointer(validity, np.uint8)
    is_null, first = pointer(column.is_null + column.first_row, np.uint8), column.first_value
    pointer(column.starts, np.int64)[column.row_count] = column.value_count
    nulls = 0
    for row in range(rows):
        bits[row >> 3] = (bits[row >> 3] if row & 7 else 0) | (1 - is_null[row]) << (row & 7)
        nulls += is_null[row]
    for row in range(rows + 1):
        if column.offset_bytes == 4:
            pointer(offsets, np.int32)[row] = starts[row] - first
        elif column.offset_bytes == 8:
            pointer(offsets, np.int64)[row] = starts[row] - first
        elif nulls or starts[row] - first != row * column.list_size:
            column.has_failed = 1
    column.taken_values, column.taken_nulls = starts[rows] - first, nulls
    column.has_failed |= column.taken_values >= 2**31
    column.first_row += rows


def build(value_bytes: int) -> Any:
    word = np.int64 if value_bytes == 8 else np.int32

    @inlined
    def add_page(column: Any, page: Any) -> bool:
        data = column.scratch if page.is_packed else page.data
        if page.is_packed:
            if not snappy.unpack(page.data, page.data + page.stored_bytes, data, page.data_bytes):
                return False
        elif page.stored_bytes != page.data_bytes:
            return False
        end = data + page.data_bytes
        if page.kind == DICTIONARY_PAGE:
            is_plain = page.encoding == PLAIN or page.encoding == PLAIN_DICTIONARY
            if not is_plain or page.levels * value_bytes != page.data_bytes:
                return False
            memmove(column.dictionary, data, page.data_bytes)
            return True
        data, count = _add_rows(column, page, data, end)
        values = column.values + column.value_count * value_bytes
        column.value_count += count
        if page.encoding == PLAIN and 0 <= count * value_bytes <= end - data:
            memmove(values, data, count * value_bytes)
            return True
        if count < 0 or (page.encoding != RLE_DICTIONARY and page.encoding != PLAIN_DICTIONARY):
            return False
        dictionary, size = pointer(column.dictionary, word), column.dictionary_count
        return bool(runs.look_up(data, end, count, dictionary, size, pointer(values, word)))

    def decode(
        column_address: int,
        pages_address: int,
        count: int,
        values: int,
        starts: int,
        is_null: int,
        rows: int,
        offsets: int,
        validity: int,
    ) -> None:
        """Adds any pages, in those new buffers. Then it takes `rows`, if there are that many."""
        column = numba.carray(untyped(column_address), 1, COLUMN)[0]
        pages = numba.carray(untyped(pages_address), 1, PAGE)
        if count:
            _move_into(column, values, starts, is_null, value_bytes)
        for index in range(count):
            if not add_page(column, pages[index]):
                column.has_failed = 1
                return
        column.taken_values = -1
        if not column.is_list:
            column.taken_values = rows if column.value_count - column.first_value >= rows else -1
        elif column.row_count - column.first_row - (column.levels_left > 0) >= rows:
            _take_lists(column, rows, offsets, validity)
        column.first_value += max(0, column.taken_values)

    return decode
