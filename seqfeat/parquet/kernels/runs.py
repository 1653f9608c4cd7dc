"""These functions decode varints, and the repeated or bit-packed runs of levels and dictionary indices."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import load_8, load_64, pointer, trailing_zeros
from seqfeat.jit.translate import inlined


@inlined
def varint(at: int, end: int) -> Any:
    """Return the varint at `at` and the address after it. It is -1 if it is over 35 bits, or cut short."""
    value = 0
    for index in range(min(5, end - at)):
        byte = load_8(at + index)
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, at + index + 1
    return -1, at


@inlined
def _run(at: int, end: int, bits: int, wanted: int) -> Any:
    """Return a run's length (at most `wanted`, 0 if damaged), whether it is packed, its data, and its end."""
    header, data = varint(at, end)
    is_packed, count = header & 1 == 1, header >> 1
    after = data + (count * bits if is_packed else bits + 7 >> 3)
    is_sound = 0 < count < 1 << 28 and after <= end
    return min(8 * count if is_packed else count, wanted) * is_sound, is_packed, data, after


@inlined
def find_rows(at: int, end: int, bits: int, count: int, starts: Any, room: int) -> Any:
    """Write where each row starts among `count` repetition levels. Return the number of rows, or -1.

    A level takes one bit in a list, and two in a list of lists. That is also its highest value.
    """
    done, rows, shift = 0, 0, bits - 1
    while done < count:
        length, is_packed, data, at = _run(at, end, bits, count - done)
        if length == 0 or (not is_packed and load_8(data) > bits):
            return -1
        if is_packed or load_8(data) == 0:
            for first in range(0, length << shift, 32):
                mask = (1 << min(32, (length << shift) - first)) - 1 & (0x55555555 if shift else -1)
                word = load_64(data + (first >> 3)) if is_packed else 0
                zeros = ~(word | word >> shift) & mask
                while zeros:
                    if rows == room:
                        return -1
                    starts[rows] = done + (first + trailing_zeros(zeros) >> shift)
                    rows += 1
                    zeros &= zeros - 1
        done += length
    return rows


@inlined
def place_rows(at: int, end: int, count: int, column: Any, starts: Any, rows: int) -> Any:
    """Turn the rows' starts among the levels into starts among the values. Return the value count, or -1.

    A definition level with no value must be a whole row, empty or null.
    """
    is_null, bits = pointer(column.is_null + column.row_count, np.uint8), 1 + (column.value_level > 1)
    shift, full, done, row = column.value_count, column.value_level, 0, 0
    while done < count and full > 0:
        length, is_packed, data, at = _run(at, end, bits, count - done)
        if length == 0:
            return -1
        for index in range(length if is_packed or load_8(data) != full else 0):
            level = load_8(data + (index * bits >> 3)) >> (index * bits & 7) & (1 << bits) - 1
            level = level if is_packed else load_8(data)
            if level == full:
                continue
            place = done + index
            while row < rows and starts[row] < place:
                starts[row], is_null[row] = starts[row] + shift, 0
                row += 1
            if level > column.empty_level or row == rows or starts[row] != place:
                return -1
            if place + 1 != (starts[row + 1] if row + 1 < rows else count):
                return -1
            starts[row], is_null[row] = place + shift, level < column.empty_level
            row, shift = row + 1, shift - 1
        done += length
    for rest in range(row, rows):
        starts[rest], is_null[rest] = starts[rest] + shift, 0
    return count + shift - column.value_count


@inlined
def look_up(at: int, end: int, first: int, count: int, dictionary: Any, size: int, values: Any) -> bool:
    """Write the values of the indices from `first` to `count`, and return whether all are in range."""
    bits, done = load_8(at), 0
    if at == end or bits > 32 or size <= 0:
        return False
    at, mask = at + 1, (1 << bits) - 1
    while done < count:
        length, is_packed, data, at = _run(at, end, bits, count - done)
        if length == 0 or (not is_packed and load_64(data) & (1 << (bits + 7 & ~7)) - 1 > mask):
            return False
        step = bits * is_packed
        for place in range(max(0, first - done), length):
            index = load_64(data + (place * step >> 3)) >> (place * step & 7) & mask
            if index >= size:
                return False
            values[done + place - first] = dictionary[index]
        done += length
    return True
