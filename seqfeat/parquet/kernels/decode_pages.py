"""These kernels decode a range of pages into the values, offsets and validity of an Arrow array."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import load_32, memmove, pointer
from seqfeat.jit.translate import inlined
from seqfeat.parquet.decode import DECODER_STATE
from seqfeat.parquet.kernels import runs, snappy
from seqfeat.parquet.pages import PAGE, SNAPPY, ZSTD
from seqfeat.parquet.thrift import DATA_PAGE, DICTIONARY_PAGE, PLAIN, PLAIN_DICTIONARY, RLE_DICTIONARY


@inlined
def _levels(at: int, end: int, is_there: bool) -> Any:
    """Return where the levels of a version 1 page start and end. Their stated length may point past `end`."""
    if not is_there:
        return at, at
    return at + 4, at + 4 + (load_32(at) if at + 4 <= end else 0)


@inlined
def _add_rows(column: Any, page: Any, data: int, end: int, found: Any) -> Any:
    """Decode a page's levels into rows. Return the address of its values, and their number or -1."""
    repetitions, repetitions_end = page.address, page.address + page.repetition_bytes
    definitions, definitions_end = repetitions_end, repetitions_end + page.definition_bytes
    if page.kind == DATA_PAGE:
        repetitions, repetitions_end = _levels(data, end, column.is_list != 0)
        definitions, definitions_end = _levels(repetitions_end, end, column.value_level > 0)
        data = definitions_end
        if data > end or page.repetition_bytes * column.is_list or page.definition_bytes * column.value_level:
            return data, -1
    starts, rows = pointer(column.starts + 8 * column.row_count, np.int64), 0
    if column.is_list:
        room = column.row_room - column.row_count
        if found[0]:  # the address and the number of the row starts, if the fetch has found them
            rows = found[1] if found[1] <= room else -1
            memmove(column.starts + 8 * column.row_count, found[0], 8 * max(0, rows))
        else:
            rows = runs.find_rows(repetitions, repetitions_end, 1, page.levels, starts, room)
        if rows < 0:
            return data, -1
        # A row may go on from the page before, if it began with a value.
        goes_on = page.levels > 0 and (rows == 0 or starts[0] > 0)
        if goes_on and (starts[-1] == column.value_count if column.row_count else not column.starts_in_row):
            return data, -1
    count = runs.place_rows(definitions, definitions_end, page.levels, column, starts, rows)
    column.row_count += rows
    return data, count


@inlined
def _start_of(column: Any, row: int) -> Any:
    """Return the position of a row's first value, or a huge number if the row has not been reached."""
    if not column.is_list:
        return row
    return pointer(column.starts, np.int64)[row] if row < column.row_count else 1 << 60


@inlined
def _write_lists(column: Any) -> None:
    """Write the offsets and the validity bitmap of the wanted rows."""
    starts, bits = pointer(column.starts + 8 * column.first_row, np.int64), pointer(column.validity, np.uint8)
    is_null, rows = pointer(column.is_null + column.first_row, np.uint8), column.rows
    pointer(column.starts, np.int64)[column.row_count] = column.value_count
    first, nulls = starts[0], 0
    for row in range(rows):
        bits[row >> 3] = (bits[row >> 3] if row & 7 else 0) | (1 - is_null[row]) << (row & 7)
        nulls += is_null[row]
    for row in range(rows + 1):
        if column.offset_bytes == 4:
            pointer(column.offsets, np.int32)[row] = starts[row] - first
        elif column.offset_bytes == 8:
            pointer(column.offsets, np.int64)[row] = starts[row] - first
        elif nulls or starts[row] - first != row * column.list_size:
            return
    if starts[rows] - first < 2**31:
        column.taken_values, column.taken_nulls = starts[rows] - first, nulls


def build_decoder(value_bytes: int) -> Any:
    """Build the kernel that decodes the wanted rows of some pages, for values of that size."""
    word = np.int64 if value_bytes == 8 else np.int32

    @inlined
    def add_page(column: Any, page: Any, found: Any) -> bool:
        data, size = page.address + page.level_bytes, page.data_bytes
        if page.codec == SNAPPY:
            out = column.dictionary if page.kind == DICTIONARY_PAGE else column.scratch
            if not snappy.decompress(data, data + page.stored_bytes, out, size, size):
                return False
            data = out
        end = data + size
        if page.kind == DICTIONARY_PAGE:
            is_plain = page.encoding == PLAIN or page.encoding == PLAIN_DICTIONARY
            column.dictionary, column.dictionary_count = data, page.levels
            return bool(is_plain and page.levels * value_bytes == size)
        data, count = _add_rows(column, page, data, end, found)
        # Of the page's own values, those from `first` to `stop` belong to the wanted rows.
        before = column.value_count - _start_of(column, column.first_row)
        first = min(max(0, -before), count)
        stop = max(first, min(_start_of(column, column.first_row + column.rows) - column.value_count, count))
        if count < 0 or (first < stop and before + stop > column.value_room):
            return False
        values = column.values + max(0, before) * value_bytes
        column.value_count += count
        if page.encoding == PLAIN and count * value_bytes <= end - data:
            memmove(values, data + first * value_bytes, (stop - first) * value_bytes)
            return True
        if page.encoding != RLE_DICTIONARY and page.encoding != PLAIN_DICTIONARY:
            return False
        dictionary, entries = pointer(column.dictionary, word), column.dictionary_count
        return bool(runs.look_up(data, end, first, stop, dictionary, entries, pointer(values, word)))

    def decode(state_address: int, pages_address: int, found: int, count: int) -> None:
        column = pointer(state_address, DECODER_STATE)[0]
        pages = pointer(pages_address, PAGE)
        for index in range(count):
            if not add_page(column, pages[index], pointer(found + 16 * index, np.int64)):
                return
        if column.is_list and column.row_count == column.row_room:
            _write_lists(column)
        elif not column.is_list and column.value_count == column.row_room:
            column.taken_values = column.rows

    return decode


def build_scanner() -> Any:
    """Build the kernel that decompresses pages, or finds their rows, before they are decoded."""

    @inlined
    def scan_page(page: Any, out: int, depth: int, starts: int, room: int) -> Any:
        """Decompress a page to `out` or, given `starts`, only find its rows. Return their number, or -1."""
        stored, size = page.address + page.level_bytes, page.data_bytes
        stored_end = stored + page.stored_bytes
        data = out if page.codec == SNAPPY else stored
        at, end = page.address, page.address + page.repetition_bytes
        if starts and (page.kind == DICTIONARY_PAGE or (page.kind == DATA_PAGE and page.codec == ZSTD)):
            return -1
        wanted = 4 if starts else size
        # A version 1 page begins with the length of its levels, and a second round decompresses that many.
        for _ in range(2 * (page.kind == DATA_PAGE) if starts else 1):
            if page.codec == SNAPPY and not snappy.decompress(stored, stored_end, data, size, wanted):
                return -1
            at, end = _levels(data, data + size, True)
            wanted = end - data
            if starts and wanted > size:
                return -1
        return runs.find_rows(at, end, depth, page.levels, pointer(starts, np.int64), room) if starts else 0

    def scan(
        pages_address: int, count: int, found: int, out: int, depth: int, starts: int, room: int
    ) -> None:
        pages = pointer(pages_address, PAGE)
        for index in range(count):
            pointer(found, np.int64)[index] = scan_page(pages[index], out, depth, starts, room)

    return scan
