"""This module filters and quantises entries before the sum, and applies the rarer CVM variants after it.

The formulas are those of PaddleBox's fused sequence pooling.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.reduction import LOG_RATIO, Operand
from seqfeat.data.arrays import Array, where_true, widen_bfloat16
from seqfeat.data.packed import PACKINGS
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import UsageError
from seqfeat.ops.lookup import DeviceTable, SharedTable
from seqfeat.options.pool import PoolOptions

_STEP_VALUES = 1 << 18  # at a time, to keep the float64 temporaries small


def logarithms(options: PoolOptions) -> list[tuple[int, int | None]]:
    """Return the places of a result's first values: each is L(s[i]) - L(s[j]), or without j, L(s[i])."""
    if options.cvm == "pcoc":
        return [(0, None), (1, 0), *((i, j) for j in (2, 3) for i in range(4, options.counters))]
    variants: dict[str | None, list[tuple[int, int | None]]] = {
        "keep": [(0, None), (1, 0)],
        "show": [(0, None)],
        "conv": [(0, None), (1, None), (2, 1)],
    }
    return variants.get(options.cvm, [])


def replaced_columns(options: PoolOptions) -> int:
    """Return how many of the sum's first values are dropped, or give way to the logarithms."""
    return 2 if options.cvm == "keep" else options.counters


def comes_after_pooling(options: PoolOptions, table: DeviceTable | None) -> bool:
    """Return whether `transformed` must apply --cvm. If not, the pooling kernel applies it."""
    return options.cvm in ("show", "conv", "pcoc") or (
        options.cvm == "drop" and bool(table and table.quantized)
    )


def transformed(backend: Backend, sums: Array, counts: Array, options: PoolOptions, dtype: str) -> Array:
    """Apply --cvm to a matrix of sums on the device. `counts` say how many entries each row has pooled."""
    pieces = [backend.cast(sums[:, options.counters :], dtype)] if sums.shape[1] > options.counters else []
    if pairs := logarithms(options):
        counters = np.concatenate([sums[:, : options.counters], np.zeros_like(sums[:, :1])], axis=1)
        places = [[i for i, _ in pairs], [options.counters if j is None else j for _, j in pairs]]
        left, right = (counters.take(own, axis=1) for own in backend.upload(list(np.array(places))))
        pieces.insert(0, backend.combine(LOG_RATIO, Operand(left), Operand(right), dtype))
    results = np.concatenate(pieces, axis=1)
    if options.pad_value is None and options.empty != 0:
        results[where_true(counts == 0)] = options.empty
    return results


class CvmEdit(NamedTuple):
    """This is what --cvm-filter and --cvm-quantize do to each entry. In a table, it is done once to a row."""

    filter: tuple[float, ...]
    steps: float | None  # the Q of --cvm-quantize, which rounds to multiples of 1 / Q
    counters: int

    @classmethod
    def of(cls, options: PoolOptions) -> Self | None:
        is_given = options.cvm_filter or options.cvm_quantize
        return cls(options.cvm_filter, options.cvm_quantize, options.counters) if is_given else None

    @property
    def copies_values(self) -> bool:
        return self.steps is not None

    def apply(self, table: EmbeddingTable) -> tuple[EmbeddingTable, Array | None]:
        values = table.values
        counters = PACKINGS[table.value_type].unpacked(values, 2) if table.quantized else values
        return replace(table, values=self.rounded(values)), self.is_left_out(counters)

    def is_left_out(self, vectors: Array) -> Array | None:
        """Return which vectors the filter leaves out, on their device, or None if there is no filter."""
        if not self.filter:
            return None
        shows, clicks = widen_bfloat16(vectors[:, :2]).astype(np.float64).T
        per_show, per_click, threshold = self.filter
        is_low: Array = per_show * (shows - clicks) + per_click * clicks < threshold
        return is_low

    def rounded(self, vectors: Array) -> Array:
        """Return the vectors with the values after the counters quantised, in float32 at least."""
        if self.steps is None:
            return vectors
        result = np.empty(
            vectors.shape, np.float64 if vectors.dtype == np.float64 else np.float32, like=vectors
        )
        step = max(1, _STEP_VALUES // vectors.shape[1])
        for start in range(0, len(vectors), step):
            some = widen_bfloat16(vectors[start : start + step]).astype(np.float64)
            # Adding 0 gives the zero of an integer, which has no sign.
            some[:, self.counters :] = (
                np.trunc(some[:, self.counters :] * self.steps + 0.5) + 0.0
            ) / self.steps
            result[start : start + step] = some
        return result


def with_cvm_edits(table: SharedTable, options: PoolOptions) -> SharedTable:
    """Return the table as a feature with these options sees it."""
    if options.cvm_quantize and table.info.quantized:
        raise UsageError("a --quantized table stays packed, so --cvm-quantize cannot apply to it.")
    edit = CvmEdit.of(options)
    return table.edited(edit) if edit else table
