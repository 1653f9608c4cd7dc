"""This module computes hops. Each receiver's edges are one segment for the pooler."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from seqfeat.backends.grouping import Groups
from seqfeat.backends.reduction import TOTAL, Blend, Reduction, Segments, Term
from seqfeat.context import warn
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError
from seqfeat.ops.graph.edges import EdgeList
from seqfeat.options.graph import EdgeOptions, GraphOptions

STEP_VALUES = 1 << 24  # a matrix with a row for each edge is made about this many values at a time


class Csr:
    """A `Csr` holds the edges grouped by the end that they deliver to, as compressed sparse rows."""

    def __init__(
        self, graph: EdgeList, groups: Groups, other_ends: Array, values: Array | None, empty: float = 0.0
    ) -> None:
        self._backend, self._operator, self._empty = graph.backend, graph.operator, empty
        weights = None if values is None else values[groups.order]
        if weights is not None and weights.shape[1] == 1:
            weights = weights[:, 0]
        self._segments = Segments(groups.offsets[:-1], groups.offsets[1:], other_ends[groups.order], weights)

    @classmethod
    def by_receiver(cls, graph: EdgeList, empty: float = 0.0) -> Self:
        return cls(graph, graph.by_receiver, graph.senders, graph.values, empty)

    def reduce(self, vectors: Array, reducers: Sequence[str], blend: Blend | None = None) -> dict[str, Array]:
        """Send `vectors` along the edges, and return each reducer's result. Only floats take a `blend`."""
        if vectors.dtype != np.int64:
            return self._reduce(vectors, reducers, vectors.dtype.name, blend)
        self._check_overflow(vectors, reducers)
        if "mean" not in reducers:
            return self._reduce(vectors, reducers, "int64")
        results = self._reduce(vectors, list(dict.fromkeys([*reducers, "sum"])), "int64")
        warn_if_truncated(results["sum"], self._segments.ends - self._segments.starts)
        return {reducer: results[reducer] for reducer in reducers}

    def _reduce(
        self, vectors: Array, reducers: Sequence[str], dtype: str, blend: Blend | None = None
    ) -> dict[str, Array]:
        reduction = Reduction(tuple(reducers), dtype, self._empty, operator=self._operator)
        slot = replace(self._segments, blend=blend)
        pooled = self._backend.pooler(EmbeddingTable("nodes", vectors)).pool(reduction, [slot])
        return {name: values[0] for name, values in pooled.results.items()}

    def _check_overflow(self, vectors: Array, reducers: Sequence[str]) -> None:
        """Raise if a message or a sum of messages does not fit in int64."""
        largest = magnitude(vectors)
        if self._segments.weights is not None:
            other = magnitude(self._segments.weights)
            largest = largest * other if self._operator == "mul" else largest + other
            check_int64(largest)
        max_edges = magnitude(self._segments.ends - self._segments.starts)
        if largest * max_edges >= 2**63 and {"sum", "mean"}.intersection(reducers):
            # A sum that wrapped around is off by 2^64, and one in float64 only by rounding.
            exact, rough = (self._reduce(vectors, ["sum"], dtype)["sum"] for dtype in ("int64", "float64"))
            check_int64(2 * float(abs(rough - exact).max()))


def propagate(csr: Csr, start: Array, options: GraphOptions) -> list[Array]:
    """Return the results that `options.suffixes` name. Each reducer goes on from its own last result."""
    results = [start] * options.include_input
    # The reducers share the first hop's gathering, unless each blends its own result.
    first_hop = {} if options.is_blended else csr.reduce(start, options.reduce)
    for reducer in options.reduce:
        last = {reducer: start, TOTAL: start}
        for hop in range(1, options.hops + 1):
            if reducer in first_hop:
                last = {reducer: first_hop.pop(reducer)}
            else:
                last = csr.reduce(last[reducer], [reducer], blend_of(options, hop, start, last.get(TOTAL)))
            if hop == options.hops or not (options.last_hop or options.combine):
                results.append(last[TOTAL if options.combine else reducer])
    return results


def blend_of(options: EdgeOptions, hop: int, start: Array, total: Array | None) -> Blend | None:
    """Return what --teleport does to a hop, and what --combine adds to any `total` of the hops before it."""
    into_result = into_total = None
    if options.teleport is not None:
        into_result = Term(1 - options.teleport, options.teleport, start)
    if total is not None and (weights := options.hop_weights):
        into_total = Term(weights[hop], weights[0] if hop == 1 else 1.0, total)
    return Blend(into_result, into_total) if into_result or into_total else None


def magnitude(integers: Array) -> int:
    """Return the largest absolute value."""
    return max(int(integers.max()), -int(integers.min())) if integers.size else 0


def warn_if_truncated(sums: Array, degrees: Array) -> None:
    """Warn unless each row of `sums` divides by its node's degree."""
    step = max(1, STEP_VALUES // sums.shape[1])
    some = (slice(start, start + step) for start in range(0, len(sums), step))
    if any((sums[rows] % np.maximum(degrees[rows, None], 1)).any() for rows in some):
        warn(
            "some means of integers were truncated toward zero. Pass --dtype float32 to keep their fractions."
        )


def check_int64(size: float) -> None:
    if size >= 2**63:
        raise DataError("these integers can add up or multiply beyond int64. Use --dtype float64.")
