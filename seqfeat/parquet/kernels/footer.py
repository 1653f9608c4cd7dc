"""This kernel lists the row groups and column chunks of a Parquet footer, by parsing its Thrift.

Each function returns the address after what it has read. After any damage, that lies past `end`.
"""

from typing import Any

import numpy as np

from seqfeat.jit.memory import load_8, pointer
from seqfeat.jit.translate import inlined
from seqfeat.parquet.footer import CHUNK, GROUP, MAX_NESTING
from seqfeat.parquet.thrift import BINARY, BYTE, DOUBLE, FALSE, I16, I64, LIST, SET, STRUCT

_FIRST = 0  # the number before that of a struct's first field
_NUMBERS = CHUNK["numbers"].shape[0]
_IN_STRUCT = -1  # in place of the number of items that a list has left


@inlined
def _varint(at: int, end: int) -> Any:
    """Return the unsigned number at `at`, which may have up to 64 bits, and the address after it."""
    value = 0
    for index in range(min(10, end - at)):
        value |= (load_8(at + index) & 0x7F) << 7 * index
        if load_8(at + index) < 0x80:
            return value, at + index + 1
    return 0, end + 1


@inlined
def _integer(at: int, end: int) -> Any:
    value, at = _varint(at, end)
    return (value >> 1 & 2**63 - 1) ^ -(value & 1), at


@inlined
def _field(at: int, end: int, previous: int) -> Any:
    """Return the number and the type of a struct's next field, and its value's address. Type 0 is the end."""
    if at >= end:
        return 0, 0, end + 1
    step, type_ = load_8(at) >> 4, load_8(at) & 15
    number, at = _integer(at + 1, end) if type_ and not step else (previous + step, at + 1)
    return number, type_, at


@inlined
def _list(at: int, end: int) -> Any:
    """Return a list's length, the type of its items, and the address of the first."""
    if at >= end:
        return 0, 0, end + 1
    length, type_ = load_8(at) >> 4, load_8(at) & 15
    length, at = _varint(at + 1, end) if length == 15 else (length, at + 1)
    # A boolean takes a byte in a list, and none as a field.
    return (length, max(type_, BYTE), at) if 0 <= length <= end - at else (0, 0, end + 1)


@inlined
def _skip(at: int, end: int, type_: int, stack_address: int) -> Any:
    """Pass over one value. The stack holds the items left and their type, for each list or struct around."""
    stack, top = pointer(stack_address, np.int64), 0
    while at <= end and top < 2 * MAX_NESTING:
        if type_ == STRUCT:
            stack[top], top = _IN_STRUCT, top + 2
        elif LIST <= type_ <= SET:
            stack[top], stack[top + 1], at = _list(at, end)
            top += 2
        elif I16 <= type_ <= I64 or type_ == BINARY:
            value, at = _varint(at, end)
            at += 0 if type_ != BINARY else value if 0 <= value <= end - at else end
        elif type_ > FALSE:
            at += 1 if type_ == BYTE else 8 if type_ == DOUBLE else end
        type_ = 0
        while top and not type_:
            if stack[top - 2] == _IN_STRUCT:
                _, type_, at = _field(at, end, _FIRST)
            elif stack[top - 2]:
                stack[top - 2], type_ = stack[top - 2] - 1, stack[top - 1]
            top -= 0 if type_ else 2
        if not type_:
            return at
    return end + 1


def build_footer_parser() -> Any:
    """Build the kernel that fills a `Footer`'s tables. The field numbers are those of parquet.thrift."""

    @inlined
    def read_column_metadata(at: int, end: int, chunk: Any, stack: int) -> Any:
        number, type_, at = _field(at, end, _FIRST)
        while type_:
            if number == 2 and type_ == LIST:
                length, _, at = _list(at, end)
                for _ in range(length):
                    encoding, at = _integer(at, end)
                    chunk.encodings |= 1 << (encoding if 0 <= encoding < 62 else 62)
            elif I16 <= type_ <= I64:
                value, at = _integer(at, end)
                if 0 <= number < _NUMBERS:
                    chunk.numbers[number] = value
            else:
                start, at = at, _skip(at, end, type_, stack)
                if number == 12 and type_ == STRUCT:
                    chunk.statistics_start, chunk.statistics_end = start - end, at - end
                elif number == 16 and type_ == STRUCT:
                    inner, inner_type, start = _field(start, end, _FIRST)
                    chunk.text_bytes = _integer(start, end)[0] if inner == 1 and inner_type == I64 else 0
            number, type_, at = _field(at, end, number)
        return at

    @inlined
    def read_row_group(
        at: int, end: int, group: Any, chunks: Any, first: int, leaves: int, stack: int
    ) -> Any:
        number, type_, at = _field(at, end, _FIRST)
        while type_:
            if number == 1 and type_ == LIST:
                group.chunks, _, at = _list(at, end)
                at += end * (group.chunks > leaves)
                for index in range(first, first + min(group.chunks, leaves)):
                    inner, type_, at = _field(at, end, _FIRST)
                    while type_:
                        if inner == 3 and type_ == STRUCT:
                            at = read_column_metadata(at, end, chunks[index], stack)
                        else:
                            at = _skip(at, end, type_, stack)
                        inner, type_, at = _field(at, end, inner)
            elif number == 2 and type_ == I64:
                group.bytes, at = _integer(at, end)
            elif number == 3 and type_ == I64:
                group.rows, at = _integer(at, end)
            else:
                at = _skip(at, end, type_, stack)
            number, type_, at = _field(at, end, number)
        return at

    def parse(at: int, end: int, groups_at: int, count: int, chunks_at: int, leaves: int, stack: int) -> None:
        """Fill the tables. The stack then holds whether all was sound, and whether columns have orders."""
        groups = pointer(groups_at, GROUP)
        chunks = pointer(chunks_at, CHUNK)
        found = has_orders = 0
        number, type_, at = _field(at, end, _FIRST)
        while type_:
            if number == 4 and type_ == LIST:
                found, _, at = _list(at, end)
                for index in range(min(found, count)):
                    at = read_row_group(at, end, groups[index], chunks, index * leaves, leaves, stack)
            else:
                has_orders |= number == 7
                at = _skip(at, end, type_, stack)
            number, type_, at = _field(at, end, number)
        pointer(stack, np.int64)[0], pointer(stack, np.int64)[1] = at <= end and found == count, has_orders

    return parse
