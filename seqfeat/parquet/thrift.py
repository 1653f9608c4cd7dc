"""Thrift's compact protocol, as far as Parquet's metadata uses it.

A struct is `{field id: (type, value)}` and a list is `(item type, items)`, so fields that we know nothing
about pass through unchanged.
"""

from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(1, 13)

# The numbers that parquet.thrift gives the kinds of pages, and their encodings.
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3
PLAIN, PLAIN_DICTIONARY, RLE, RLE_DICTIONARY = 0, 2, 3, 8

Struct = dict[int, tuple[int, Any]]


class Serialized(bytes):
    """A value that is written as it is."""


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def encode(value: Any, type_: int = STRUCT) -> Serialized:
    out = bytearray()
    _write(out, type_, value)
    return Serialized(out)


def decode(data: bytes) -> Struct:
    return _Parser(data).struct()


def _write(out: bytearray, type_: int, value: Any) -> None:
    if I16 <= type_ <= I64:
        out += varint(value << 1 ^ value >> 63)
    elif isinstance(value, Serialized):
        out += value
    elif type_ == BINARY:
        out += varint(len(value)) + value
    elif type_ in (LIST, SET):
        item_type, items = value
        out.append(min(len(items), 15) << 4 | item_type)
        if len(items) >= 15:
            out += varint(len(items))
        for item in items:
            _write(out, item_type, item)
    else:
        previous = 0
        for field, (field_type, item) in sorted(value.items()):
            if field - previous <= 15:
                out.append(field - previous << 4 | field_type)
            else:
                out.append(field_type)
                _write(out, I16, field)
            _write(out, field_type, item)
            previous = field
        out.append(0)


class _Parser:
    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def struct(self) -> Struct:
        fields: Struct = {}
        field = 0
        while header := self._take(1)[0]:
            field = field + (header >> 4) if header >> 4 else self._value(I16)
            type_ = header & 0xF
            # A field's truth is its type, and takes no byte.
            fields[field] = (type_, Serialized() if type_ in (TRUE, FALSE) else self._value(type_))
        return fields

    def _value(self, type_: int) -> Any:
        if I16 <= type_ <= I64:
            number = self._varint()
            return number >> 1 ^ -(number & 1)
        if type_ in (TRUE, FALSE, BYTE, DOUBLE):
            return Serialized(self._take(8 if type_ == DOUBLE else 1))
        if type_ == BINARY:
            return self._take(self._varint())
        if type_ in (LIST, SET):
            size, item_type = divmod(self._take(1)[0], 16)
            return item_type, [self._value(item_type) for _ in range(self._varint() if size == 15 else size)]
        if type_ == STRUCT:
            return self.struct()
        raise ValueError(f"Thrift type {type_} does not occur in Parquet")

    def _varint(self) -> int:
        number = shift = 0
        while (byte := self._take(1)[0]) & 0x80:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def _take(self, size: int) -> bytes:
        self._position += size
        return self._data[self._position - size : self._position]
