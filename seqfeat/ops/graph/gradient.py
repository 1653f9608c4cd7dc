"""The gradient of one hop, for the nodes' features and for the edges' values."""

from itertools import pairwise

import numpy as np

from seqfeat.backends.reduction import Operand, Reduction, Segments
from seqfeat.data.arrays import Array
from seqfeat.ops.graph.hops import Csr, magnitude, refuse_beyond_int64
from seqfeat.ops.graph.network import EdgeList, reciprocal

BLOCK_VALUES = 1 << 24  # of a matrix with a row for each edge, which is made a block at a time


class Gradient:
    """Of the sum of `result * grad`. Every array is on the device, and of one type."""

    def __init__(self, network: EdgeList, features: Array, grad: Array, reducer: str) -> None:
        self._network, self._backend, self._features = network, network.backend, features
        self._dtype, self._width = features.dtype.name, features.shape[1]
        self._block_edges = max(1, BLOCK_VALUES // self._width)
        self._shares = Operand(grad)  # what each receiver hands to each of its edges
        if reducer == "mean":
            degrees = np.maximum(network.by_receiver.sizes, 1)[:, None].astype(self._dtype)
            self._shares = self._combine("div", self._shares, Operand(degrees))
        is_extreme = reducer in ("max", "min")
        self._result = Csr.forward(network).reduce(features, [reducer])[reducer] if is_extreme else None

    def of_features(self) -> Array:
        network, groups = self._network, self._network.by_sender
        factors = network.values if network.operator in ("mul", "div") else None
        if self._result is None:
            return Csr.of(network, groups, network.receivers, factors).reduce(self._shares.values, ["sum"])[
                "sum"
            ]
        self._refuse_overflow(factors, 1)
        sums: Array = self._backend.xp.zeros_like(self._features)
        marks, all_offsets = (
            np.arange(0, len(network), self._block_edges),
            self._backend.to_host(groups.offsets),
        )
        for first, stop in pairwise(sorted({*np.searchsorted(all_offsets, marks).tolist(), len(sums)})):
            offsets = all_offsets[first : stop + 1]
            edges = groups.order[offsets[0] : offsets[-1]]
            terms = Operand(self._shares.values, network.receivers[edges])
            if factors is not None:
                terms = self._combine(network.operator, terms, Operand(factors, edges))
            sums[first:stop] = self._sums(self._gated(terms, edges), offsets - offsets[0])
        return sums

    def of_edge_values(self, input_edges: int) -> Array:
        """A row for each input edge: it sums its reverse's, and is 0 where the edge was left out."""
        network, backend = self._network, self._backend
        assert network.values is not None and network.origins is not None
        own = backend.xp.empty_like(network.values)
        self._refuse_overflow(self._features if network.operator == "mul" else None, 2 * self._width)
        for start in range(0, len(network), self._block_edges):
            edges = backend.xp.arange(start, min(start + self._block_edges, len(network)))
            terms = self._gated(self._edge_terms(edges), edges)
            if own.shape[1] < self._width:
                terms = self._sums(terms.reshape(-1, 1), np.arange(len(edges) + 1) * self._width)
            own[start : start + len(edges)] = terms
        if network.degrees:
            own = self._through_norm(own.astype(np.float64))
        return backend.group_by(network.origins, input_edges + 1).sums(backend, own)[:-1]

    def _edge_terms(self, edges: Array) -> Operand:
        network = self._network
        assert network.values is not None
        terms = Operand(self._shares.values, network.receivers[edges])
        if network.operator in ("mul", "div"):
            terms = self._combine("mul", terms, Operand(self._features, network.senders[edges]))
        for _ in range(2 if network.operator == "div" else 0):
            terms = self._combine("div", terms, Operand(network.values, edges))
        sign = -1 if network.operator in ("sub", "div") else 1
        return self._combine("mul", terms, Operand(self._backend.xp.full((len(edges), 1), sign, self._dtype)))

    def _through_norm(self, own: Array) -> Array:
        """A weight also counts in its two ends' degrees, which scale all their other edges."""
        network = self._network
        assert network.values is not None and network.degrees
        effects, chained = own * network.values, own * network.scales()
        sides = ((network.by_sender, network.senders), (network.by_receiver, network.receivers))
        for (groups, ends), degrees in zip(sides, network.degrees, strict=True):
            chained -= (groups.sums(self._backend, effects) * reciprocal(2 * degrees)[:, None])[ends]
        result: Array = chained
        return result

    def _gated(self, terms: Operand, edges: Array) -> Array:
        """In max and min, only where the edge's message ties for the result."""
        if self._result is None:
            return terms.values
        network = self._network
        messages = Operand(self._features, network.senders[edges])
        if network.values is not None:
            messages = self._combine(network.operator, messages, Operand(network.values, edges))
        ties = self._combine("equal", messages, Operand(self._result, network.receivers[edges]))
        return self._combine("gate", terms, ties).values

    def _combine(self, operator: str, left: Operand, right: Operand) -> Operand:
        return Operand(self._backend.combine(operator, left, right, self._dtype))

    def _sums(self, terms: Array, offsets: Array) -> Array:
        if self._dtype == "int64":
            refuse_beyond_int64(magnitude(terms) * int(np.diff(offsets).max()))
        slot, reduction = Segments(offsets[:-1], offsets[1:], terms), Reduction(("sum",), self._dtype)
        sums: Array = self._backend.pooler(None).pool(reduction, [slot]).results["sum"][0]
        return sums

    def _refuse_overflow(self, factors: Array | None, terms: int) -> None:
        if self._dtype == "int64":
            refuse_beyond_int64(
                magnitude(self._shares.values) * (1 if factors is None else magnitude(factors)) * terms
            )
