"""What a comparing kernel is told. Both back ends read the same record."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqfeat.backends.launch import check_decay, record
from seqfeat.backends.reduction import Compared, Segments
from seqfeat.data.arrays import Array, contiguous, type_name
from seqfeat.data.table import EmbeddingTable

# kernels/compare.cu declares the same fields in the same order, and says what each means.
COMPARISON = record(
    "values entries weights times starts ends anchors targets results segments width entry_count",
    floats="half_lives_per_tick",
)


class ComparisonConfig(NamedTuple):
    value_type: str | None  # None where only matches are wanted
    weight_type: str | None
    decayed: bool


class Comparison:
    """Checked and laid out for a kernel, which itself checks nothing."""

    def __init__(self, slot: Segments, targets: Array, table: EmbeddingTable | None) -> None:
        self.width = table.width if table else 0
        self.config = ComparisonConfig(
            type_name(table.values.dtype) if table else None,
            None if slot.weights is None else slot.weights.dtype.name,
            slot.decay is not None,
        )
        self.starts, self.ends, targets = (
            contiguous(each, np.int64) for each in (slot.starts, slot.ends, targets)
        )
        times, anchors, _, self._rate = slot.decay or (None, None, None, 0.0)
        self._entry_count = len(slot.entries)
        arrays = [slot.entries, slot.weights, times, self.starts, self.ends, anchors, targets]
        self.arrays = [None if array is None else contiguous(array) for array in arrays]
        self.result_shape = (len(Compared._fields), len(targets))

        check_decay(slot)
        if slot.entries.dtype != np.int64 or self.config.weight_type not in (None, "float32", "float64"):
            raise TypeError("the entries or weights differ from what the kernel reads")
        if slot.weights is not None and slot.weights.shape != slot.entries.shape:
            raise ValueError("the weights are not parallel to the entries")
        is_outside = (self.starts < 0) | (self.starts > self.ends) | (self.ends > self._entry_count)
        if is_outside.shape != targets.shape or is_outside.any():
            raise ValueError("a segment lies outside its entries")
        if table and targets.max(initial=-1) >= len(table.values):
            raise ValueError("a target lies outside the table")

    def record(self, address: Callable[[Array], int], table_address: int, results: Array) -> Array:
        """Return the `COMPARISON` record. `address` says where the kernel finds an array."""
        addresses = [0 if array is None else address(array) for array in (*self.arrays, results)]
        sizes = (self.result_shape[1], self.width, self._entry_count)
        return np.array([(table_address, *addresses, *sizes, self._rate)], COMPARISON)
