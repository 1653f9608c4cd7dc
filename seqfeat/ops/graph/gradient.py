"""This module computes the gradients of a graph's hops, from the last hop back to the first."""

from itertools import pairwise

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.reduction import Operand, Reduction, Segments
from seqfeat.data.arrays import Array
from seqfeat.ops.graph.edges import EdgeList, reciprocal
from seqfeat.ops.graph.hops import STEP_VALUES, Csr, blend_of, check_int64, magnitude, warn_if_truncated
from seqfeat.options.graph import GraphGradOptions


def differentiate(
    graph: EdgeList, start: Array, grad: Array, options: GraphGradOptions, input_edges: int
) -> tuple[Array, Array | None]:
    """Return the gradients of `sum(result * grad)` for the nodes and, with --edge-grad, for the edges."""
    backend, weights, share = graph.backend, options.hop_weights, options.teleport
    forward = (
        Csr.by_receiver(graph) if options.has_gates or (options.needs_hops and options.hops > 1) else None
    )
    backward = None if options.has_gates else Csr(graph, graph.by_sender, graph.receivers, _factors(graph))
    inputs = [start]  # of each hop
    for hop in range(1, options.hops if options.needs_hops else 0):
        assert forward
        inputs.append(
            forward.reduce(inputs[-1], [options.reduce], blend_of(options, hop, start, None))[options.reduce]
        )

    of_hop = _added(backend, None, grad, weights[-1] if weights else 1)
    teleported = of_values = None
    for hop in range(options.hops, 0, -1):
        if share is not None:
            teleported = _added(backend, teleported, of_hop, share)
            of_hop = _added(backend, None, of_hop, 1 - share)
        step = _HopGradient(
            graph, inputs.pop() if options.needs_hops else start, of_hop, options.reduce, forward
        )
        if options.edge_grad is not None:
            of_values = _added(backend, of_values, step.of_values(), 1)
        of_hop = step.of_features(backward)
        if weights:
            of_hop = _added(backend, of_hop, grad, weights[hop - 1])
    of_edges = None if of_values is None else _of_input_edges(graph, of_values, input_edges)
    return _added(backend, teleported, of_hop, 1), of_edges


def _added(backend: Backend, total: Array | None, values: Array, factor: float) -> Array:
    """Return `total + factor * values`. A total of None is zeros."""
    dtype = values.dtype.name
    if factor != 1:
        factors = backend.xp.full((len(values), 1), factor, np.float64)
        values = backend.combine("mul", Operand(values), Operand(factors), dtype)
    if total is None:
        return values
    if dtype == "int64":
        check_int64(magnitude(total) + magnitude(values))
    return backend.combine("add", Operand(total), Operand(values), dtype)


def _factors(graph: EdgeList) -> Array | None:
    """Return the edges' values, if a message's derivative by its sender's vector depends on them."""
    return graph.values if graph.operator in ("mul", "div") else None


def _of_input_edges(graph: EdgeList, own: Array, input_edges: int) -> Array:
    """Return each input edge's gradient. It includes its reverse's, and is 0 for a dropped edge."""
    assert graph.origins is not None
    if graph.degrees:
        own = _through_norm(graph, own.astype(np.float64))
    return graph.backend.group_by(graph.origins, input_edges + 1).sums(graph.backend, own)[:-1]


def _through_norm(graph: EdgeList, own: Array) -> Array:
    """Apply the chain rule to --norm. A weight is part of one or two degrees, which scale other edges too."""
    effects, chained = own * graph.values, own * graph.scales()
    for sums, ends, groups in graph.degrees:
        assert groups
        chained -= (groups.sums(graph.backend, effects) * reciprocal(len(graph.degrees) * sums)[:, None])[
            ends
        ]
    return chained


class _HopGradient:
    """This class differentiates `sum(hop * grad)`. Every array is on the device, and of one type."""

    def __init__(
        self, graph: EdgeList, features: Array, grad: Array, reducer: str, forward: Csr | None
    ) -> None:
        self._graph, self._backend, self._features = graph, graph.backend, features
        self._dtype, self._width = features.dtype.name, features.shape[1]
        self._step_edges = max(1, STEP_VALUES // self._width)
        self._grad = Operand(grad)  # what each receiver passes back along each of its edges
        if reducer == "mean":
            degrees = np.maximum(graph.by_receiver.sizes, 1)[:, None].astype(self._dtype)
            if self._dtype == "int64":
                warn_if_truncated(grad, graph.by_receiver.sizes)
            self._grad = self._combine("div", self._grad, Operand(degrees))
        self._result = None  # of the hop, which only max and min need
        if reducer in ("max", "min"):
            assert forward
            self._result = forward.reduce(features, [reducer])[reducer]

    def of_features(self, backward: Csr | None) -> Array:
        """Return the gradient of each node's vector. For sum and mean, `backward` has the edges by sender."""
        graph, groups, factors = self._graph, self._graph.by_sender, _factors(self._graph)
        if backward:
            return backward.reduce(self._grad.values, ["sum"])["sum"]
        self._check_overflow(factors, 1)
        sums: Array = self._backend.xp.zeros_like(self._features)
        marks = np.arange(0, len(graph), self._step_edges)
        all_offsets = self._backend.to_host(groups.offsets)
        for first, stop in pairwise(sorted({*np.searchsorted(all_offsets, marks).tolist(), len(sums)})):
            offsets = all_offsets[first : stop + 1]
            edges = groups.order[offsets[0] : offsets[-1]]
            terms = Operand(self._grad.values, graph.receivers[edges])
            if factors is not None:
                terms = self._combine(graph.operator, terms, Operand(factors, edges))
            sums[first:stop] = self._sums(self._gated(terms, edges), offsets - offsets[0])
        return sums

    def of_values(self) -> Array:
        """Return the gradient of each edge's value, as that is after the edits."""
        graph, backend = self._graph, self._backend
        assert graph.values is not None
        own: Array = backend.xp.empty_like(graph.values)
        self._check_overflow(self._features if graph.operator == "mul" else None, 2 * self._width)
        for start in range(0, len(graph), self._step_edges):
            edges = backend.xp.arange(start, min(start + self._step_edges, len(graph)))
            terms = self._gated(self._edge_terms(edges), edges)
            if own.shape[1] < self._width:
                terms = self._sums(terms.reshape(-1, 1), np.arange(len(edges) + 1) * self._width)
            own[start : start + len(edges)] = terms
        return own

    def _edge_terms(self, edges: Array) -> Operand:
        """Return the receiver's gradient times the message's derivative by the value, for some edges."""
        graph = self._graph
        assert graph.values is not None
        terms = Operand(self._grad.values, graph.receivers[edges])
        if graph.operator in ("mul", "div"):
            terms = self._combine("mul", terms, Operand(self._features, graph.senders[edges]))
        for _ in range(2 if graph.operator == "div" else 0):
            terms = self._combine("div", terms, Operand(graph.values, edges))
        sign = -1 if graph.operator in ("sub", "div") else 1
        return self._combine("mul", terms, Operand(self._backend.xp.full((len(edges), 1), sign, self._dtype)))

    def _gated(self, terms: Operand, edges: Array) -> Array:
        """Return `terms`, but for max and min with zeros where the edge's message is not the result."""
        if self._result is None:
            return terms.values
        graph = self._graph
        messages = Operand(self._features, graph.senders[edges])
        if graph.values is not None:
            messages = self._combine(graph.operator, messages, Operand(graph.values, edges))
        ties = self._combine("equal", messages, Operand(self._result, graph.receivers[edges]))
        return self._combine("gate", terms, ties).values

    def _combine(self, operator: str, left: Operand, right: Operand) -> Operand:
        return Operand(self._backend.combine(operator, left, right, self._dtype))

    def _sums(self, terms: Array, offsets: Array) -> Array:
        """Sum the rows of `terms` between each offset and the next."""
        if self._dtype == "int64":
            check_int64(magnitude(terms) * int(np.diff(offsets).max()))
        segments, reduction = Segments(offsets[:-1], offsets[1:], terms), Reduction(("sum",), self._dtype)
        sums: Array = self._backend.pooler(None).pool(reduction, [segments]).results["sum"][0]
        return sums

    def _check_overflow(self, factors: Array | None, terms: int) -> None:
        if self._dtype == "int64":
            factor = 1 if factors is None else magnitude(factors)
            check_int64(magnitude(self._grad.values) * factor * terms)
