"""The primitive that every back end provides:

out[r] = finish(reduce over k in [starts[r], ends[r]) of weights[k] * vector(entries[k]))
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from seqfeat.arrays import Array, Offsets, Positions
from seqfeat.table import Table

REDUCERS = ("sum", "mean", "sqrt", "max", "min", "first", "last", "std")

# Sums restart every PIECE entries from a segment's start, and the pieces add up in order in float64. This
# bounds the rounding error and lets a GPU share out a long segment. Changing it changes the last bits.
PIECE = 256


@dataclass(frozen=True)
class Reduction:
    reducers: tuple[str, ...]
    result_type: str = "float32"
    empty: float = 0.0
    pad_value: float | None = None
    unknown_as_zero: bool = False
    cvm: bool = False  # take the logarithms of the sum's show and click counts
    first_column: int = 0  # columns before this one are never read


@dataclass(frozen=True)
class Slot:
    """One column's sequences, free of nulls. The slots of one call share rows, width and float types."""

    starts: Offsets
    ends: Offsets
    entries: Array  # int64 or uint64 ids, or without a table the vectors themselves
    weights: Array | None = None


@dataclass(frozen=True)
class Pooled:
    results: dict[str, Array]  # by reducer: [slots, rows, width]
    counts: Positions  # entries pooled: [slots, rows]
    unknown: Positions  # ids that the table lacks: [slots, rows]


class Pooler(Protocol):
    def pool(self, reduction: Reduction, slots: Sequence[Slot]) -> Pooled:
        """Any number of threads may call this at once."""


class Backend(Protocol):
    device: str
    model: str

    def pooler(self, table: Table | None) -> Pooler:
        """Makes `table` ready for lookups on this device. Its keys, if any, are integers."""
