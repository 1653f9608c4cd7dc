"""This module computes hops. Each receiver's edges are one segment for the pooler."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.grouping import Groups
from seqfeat.backends.reduction import TOTAL, Blend, Reduction, Segments, Term
from seqfeat.context import warn
from seqfeat.data.arrays import Array, Positions
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError
from seqfeat.ops.graph.edges import EdgeList
from seqfeat.options.graph import EdgeOptions, GraphOptions

Matrix = TypeVar("Matrix")  # with a vector for each node

STEP_VALUES = 1 << 24  # a matrix with a row for each edge is made about this many values at a time


class Sent:
    """These are the vectors that the nodes send. Several partitions of the edges can share them."""

    def __init__(self, backend: Backend, vectors: Array) -> None:
        self.vectors, self.pooler = vectors, backend.pooler(EmbeddingTable("nodes", vectors))
        self.magnitude = magnitude(vectors) if vectors.dtype == np.int64 else 0


class Csr(NamedTuple):
    """A `Csr` holds edges grouped by the end that they deliver to, as compressed sparse rows."""

    backend: Backend
    operator: str
    offsets: Positions
    other_ends: Array
    values: Array | None  # [edges, 1 or the vectors' width]
    empty: float = 0.0

    @classmethod
    def of(cls, graph: EdgeList, groups: Groups, other_ends: Array, values: Array | None) -> Self:
        in_order = None if values is None else graph.backend.take(values, groups.order)
        return cls(
            graph.backend,
            graph.operator,
            groups.offsets,
            graph.backend.take(other_ends, groups.order),
            in_order,
        )

    @classmethod
    def by_receiver(cls, graph: EdgeList, empty: float = 0.0) -> Self:
        return cls.of(graph, graph.by_receiver, graph.senders, graph.values)._replace(empty=empty)

    @property
    def sizes(self) -> Positions:
        return self.offsets[1:] - self.offsets[:-1]

    def reduce(self, vectors: Array, reducers: Sequence[str], blend: Blend | None = None) -> dict[str, Array]:
        """Send `vectors` along the edges, and return each reducer's result. Only floats take a `blend`."""
        return self.gather(Sent(self.backend, vectors), reducers, blend)

    def gather(self, sent: Sent, reducers: Sequence[str], blend: Blend | None = None) -> dict[str, Array]:
        """Do what `reduce` does, with vectors that are ready on the device."""
        if sent.vectors.dtype != np.int64:
            return self._pool(sent, reducers, sent.vectors.dtype.name, blend)
        self._check_overflow(sent, reducers)
        if "mean" not in reducers:
            return self._pool(sent, reducers, "int64")
        results = self._pool(sent, list(dict.fromkeys([*reducers, "sum"])), "int64")
        warn_if_truncated(results["sum"], self.sizes)
        return {reducer: results[reducer] for reducer in reducers}

    def _pool(
        self, sent: Sent, reducers: Sequence[str], dtype: str, blend: Blend | None = None
    ) -> dict[str, Array]:
        reduction, weights = (
            Reduction(tuple(reducers), dtype, self.empty, operator=self.operator),
            self.values,
        )
        if weights is not None and weights.shape[1] == 1:
            weights = weights[:, 0]
        slot = Segments(self.offsets[:-1], self.offsets[1:], self.other_ends, weights, blend=blend)
        return {name: values[0] for name, values in sent.pooler.pool(reduction, [slot]).results.items()}

    def _check_overflow(self, sent: Sent, reducers: Sequence[str]) -> None:
        """Raise if a message or a sum of messages does not fit in int64."""
        largest = sent.magnitude
        if self.values is not None:
            other = magnitude(self.values)
            largest = largest * other if self.operator == "mul" else largest + other
            check_int64(largest)
        if largest * magnitude(self.sizes) >= 2**63 and {"sum", "mean"}.intersection(reducers):
            # A sum that wrapped around is off by 2^64, and one in float64 only by rounding.
            exact, rough = (self._pool(sent, ["sum"], dtype)["sum"] for dtype in ("int64", "float64"))
            check_int64(2 * float(abs(rough - exact).max()))


def propagate(
    reduce: Callable[[Matrix, Sequence[str], Blend | None], dict[str, Matrix]],
    start: Matrix,
    options: GraphOptions,
) -> list[Matrix]:
    """Return the results that `options.suffixes` name. Each reducer goes on from its own last result.

    `reduce` computes one hop as `Csr.reduce` does, on arrays or on matrices in the spill folder.
    """
    results = [start] * options.include_input
    # The reducers share the first hop's gathering, unless each blends its own result.
    first_hop = {} if options.is_blended else reduce(start, options.reduce, None)
    for reducer in options.reduce:
        last = {reducer: start, TOTAL: start}
        for hop in range(1, options.hops + 1):
            if reducer in first_hop:
                last = {reducer: first_hop.pop(reducer)}
            else:
                last = reduce(last[reducer], [reducer], blend_of(options, hop, start, last.get(TOTAL)))
            if hop == options.hops or not (options.last_hop or options.combine):
                results.append(last[TOTAL if options.combine else reducer])
    return results


def blend_of(options: EdgeOptions, hop: int, start: Any, total: Any) -> Blend | None:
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


def is_finite(values: Array) -> bool:
    return not values.size or bool(np.isfinite(values.min()) and np.isfinite(values.max()))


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
