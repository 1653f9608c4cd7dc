"""Reads integers of seven bits to a byte, which Thrift, Snappy and Parquet's runs all use."""

from typing import Any

from seqfeat.jit.memory import inlined, load_8


@inlined
def varint(at: int, end: int) -> Any:
    """Return the integer at `at` and the address after it. It is -1 if it is over 35 bits, or cut short."""
    value = 0
    for index in range(min(5, end - at)):
        byte = load_8(at + index)
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, at + index + 1
    return -1, at
