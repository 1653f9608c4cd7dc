"""This module describes the rows of a quantised table, as PyTorch packs them.

| codes, from the low bits of each byte up | scale | bias |      a value is scale * code + bias
"""

from typing import NamedTuple

import numpy as np

from seqfeat.data.arrays import Array


class Packing(NamedTuple):
    """A packing is one of the layouts of --quantized."""

    bits: int  # of a code
    scale_type: str  # of the bias too

    @property
    def trailer_bytes(self) -> int:
        return 2 * np.dtype(self.scale_type).itemsize

    def width(self, row_bytes: int) -> int:
        return (row_bytes - self.trailer_bytes) * 8 // self.bits

    def row_bytes(self, width: int) -> int:
        return -(-width * self.bits // 8) + self.trailer_bytes

    def scales_and_biases(self, rows: Array) -> Array:
        return np.ascontiguousarray(rows[:, -self.trailer_bytes :]).view(self.scale_type).astype(np.float32)

    def unpacked(self, rows: Array, width: int) -> Array:
        """Return the first `width` values of each row, as float32."""
        places = np.arange(width) * self.bits
        codes = rows[:, places // 8] >> places % 8 & (1 << self.bits) - 1
        scales, biases = np.hsplit(self.scales_and_biases(rows), 2)
        values: Array = (codes * scales + biases).astype(np.float32)
        return values


# By the names that the kernels know them under, which tell them from tables of plain integers.
PACKINGS = {
    "packed8": Packing(8, "float32"),
    "packed4": Packing(4, "float16"),
    "packed2": Packing(2, "float16"),
}


def packed_type(quantized: str) -> str:
    """Return the name in `PACKINGS` for a choice of --quantized."""
    return quantized.replace("int", "packed")


def bits_of(value_type: str) -> int:
    """Return the bits of one stored value, of any type that a table may have."""
    if value_type in PACKINGS:
        return PACKINGS[value_type].bits
    return 16 if value_type == "bfloat16" else 8 * np.dtype(value_type).itemsize


def row_bytes_of(value_type: str, width: int) -> int:
    return (
        PACKINGS[value_type].row_bytes(width) if value_type in PACKINGS else width * bits_of(value_type) // 8
    )
