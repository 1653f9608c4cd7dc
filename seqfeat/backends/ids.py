"""This module decides which row of a table an integer id means."""

from typing import NamedTuple, Self

import numpy as np

from seqfeat.data.arrays import Array
from seqfeat.data.table import PADDING as PADDING
from seqfeat.data.table import UNKNOWN as UNKNOWN
from seqfeat.data.table import EmbeddingTable

BUCKET_BYTES = 16  # a key and its row, in the key index of either device


class IdRule(NamedTuple):
    """A rule maps ids to rows. Its fields are those of `Slot` in kernels/pool/launch.cuh."""

    lowest_id: int = 0
    id_count: int = 0
    lowest_row: int = 0
    foreign_bits: int = 0
    has_padding: int = 0
    padding_id: int = 0

    @classmethod
    def of(cls, table: EmbeddingTable, ids: Array) -> Self:
        """Work out the rule for a table and a type of id, in exact arithmetic so that no id wraps around."""
        possible = range(2**64) if ids.dtype == np.uint64 else range(-(2**63), 2**63)
        padding = table.padding_id
        padding_rule = (1, _bits(padding)) if padding is not None and padding in possible else (0, 0)
        if isinstance(table.keys, np.ndarray):
            # The top bit means different things in int64 and uint64.
            return cls(0, 0, 0, 0 if table.keys.dtype == ids.dtype else -(2**63), *padding_rule)
        lowest = max(table.start_index, possible.start)
        count = max(0, min(table.start_index + len(table.values), possible.stop) - lowest)
        return cls(_bits(lowest), count, _bits(lowest - table.start_index), 0, *padding_rule)

    def positions(self, ids: Array) -> Array:
        """Return the rows of a positional table, on the device that `ids` are on."""
        rows: Array = ids.view(np.int64) - self.lowest_id
        is_outside = rows.view(np.uint64) >= self.id_count
        if self.lowest_row:
            rows += self.lowest_row
        np.copyto(rows, UNKNOWN, where=is_outside)
        return self.correct(rows, ids)

    def correct(self, rows: Array, ids: Array) -> Array:
        """Mark padding, and ids that only share their bits with a key of the other signedness."""
        if self.foreign_bits:
            np.copyto(rows, UNKNOWN, where=ids.view(np.int64) < 0)
        if self.has_padding:
            np.copyto(rows, PADDING, where=ids.view(np.int64) == self.padding_id)
        return rows


class Hashing(NamedTuple):
    """A hashing maps the ids of one column to the rows of a positional table, as --hash says."""

    table: EmbeddingTable
    is_narrow: bool = False  # whether the ids were stored in 32 bits or fewer, which matters to Spark

    def function(self, ids: Array) -> str:
        """Return the name of the function that hashes integer ids, as the kernels know it."""
        if self.table.hash == "spark":
            return "spark_int" if self.is_narrow else "spark_long"
        return f"{self.table.hash}_{ids.dtype.name}"

    def arguments(self, ids: Array) -> tuple[int, int, int]:
        """Return what a kernel is told: the number of rows, whether an id is padding, and which."""
        rule = IdRule.of(self.table, ids)
        return len(self.table.values), rule.has_padding, rule.padding_id


def _bits(value: int) -> int:
    """Return the int64 that has the low 64 bits of `value`."""
    return (value + 2**63) % 2**64 - 2**63


def bucket_count(keys: int) -> int:
    """Return the size of a key index: a power of two that leaves it at most half full."""
    return 1 << (2 * keys).bit_length()
