"""Hops: each receiver's edges are one segment for the pooler."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.grouping import Groups
from seqfeat.backends.reduction import Reduction, Segments
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError
from seqfeat.ops.graph.network import EdgeList


class Csr(NamedTuple):
    """Edges in the order of the end that they deliver to."""

    backend: Backend
    slot: Segments
    operator: str

    @classmethod
    def forward(cls, network: EdgeList) -> "Csr":
        return cls.of(network, network.by_receiver, network.senders, network.values)

    @classmethod
    def of(cls, network: EdgeList, groups: Groups, other_ends: Array, values: Array | None) -> "Csr":
        weights = None if values is None else values[groups.order]
        if weights is not None and weights.shape[1] == 1:
            weights = weights[:, 0]
        slot = Segments(groups.offsets[:-1], groups.offsets[1:], other_ends[groups.order], weights)
        return cls(network.backend, slot, network.operator)

    def reduce(self, vectors: Array, reducers: Sequence[str]) -> dict[str, Array]:
        if vectors.dtype == np.int64:
            self._refuse_overflow(vectors, reducers)
        return self._reduce(vectors, reducers, vectors.dtype.name)

    def _reduce(self, vectors: Array, reducers: Sequence[str], dtype: str) -> dict[str, Array]:
        reduction = Reduction(tuple(reducers), dtype, operator=self.operator)
        pooled = self.backend.pooler(EmbeddingTable("nodes", vectors)).pool(reduction, [self.slot])
        return {reducer: values[0] for reducer, values in pooled.results.items()}

    def _refuse_overflow(self, vectors: Array, reducers: Sequence[str]) -> None:
        largest = magnitude(vectors)
        if self.slot.weights is not None:
            other = magnitude(self.slot.weights)
            largest = largest * other if self.operator == "mul" else largest + other
            refuse_beyond_int64(largest)
        most_edges = magnitude(self.slot.ends - self.slot.starts)
        if largest * most_edges >= 2**63 and {"sum", "mean"}.intersection(reducers):
            # A sum that wrapped around is off by 2^64, and one in float64 only by rounding.
            exact, rough = (self._reduce(vectors, ["sum"], dtype)["sum"] for dtype in ("int64", "float64"))
            refuse_beyond_int64(2 * float(abs(rough - exact).max()))


def propagate(
    network: EdgeList, features: Array, reducers: Sequence[str], hops: int, last_only: bool
) -> list[Array]:
    """By reducer, then hop. Each reducer goes on from its own result."""
    routes = Csr.forward(network)
    first_hop = routes.reduce(features, reducers)
    results = []
    for reducer in reducers:
        chain = [first_hop[reducer]]
        for _ in range(hops - 1):
            chain.append(routes.reduce(chain.pop() if last_only else chain[-1], [reducer])[reducer])
        results += chain
    return results


def magnitude(integers: Array) -> int:
    return max(int(integers.max()), -int(integers.min())) if integers.size else 0


def refuse_beyond_int64(size: float) -> None:
    if size >= 2**63:
        raise DataError(
            "these integers can add up or multiply beyond int64. --dtype float64 computes in floats."
        )
