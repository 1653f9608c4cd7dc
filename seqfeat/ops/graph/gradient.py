"""This module computes the gradients of a graph's hops, from the last hop back to the first."""

import functools
from itertools import pairwise
from typing import Protocol

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.reduction import Blend, Operand, Reduction, Segments
from seqfeat.data.arrays import Array, spread
from seqfeat.ops.graph.edges import EdgeList, reciprocal, scales_of
from seqfeat.ops.graph.hops import (
    STEP_VALUES,
    Csr,
    Matrix,
    blend_of,
    check_int64,
    magnitude,
    warn_if_truncated,
)
from seqfeat.options.graph import GraphGradOptions

_SCALING = ("mul", "div")  # the operators whose derivative by the vector is not 1


class Steps(Protocol[Matrix]):
    """These are the steps that a gradient is made of, on arrays or on matrices in the spill folder."""

    def forward(self, vectors: Matrix, blend: Blend | None) -> Matrix:
        """Compute a hop."""

    def backward(self, vectors: Matrix, grad: Matrix) -> Matrix:
        """Return the gradient of a hop's input `vectors`, given that of its result."""

    def added(self, total: Matrix | None, values: Matrix, factor: float) -> Matrix:
        """Return `total + factor * values`. A total of None is zeros."""


def differentiate(steps: Steps[Matrix], start: Matrix, grad: Matrix, options: GraphGradOptions) -> Matrix:
    """Return the gradient of `sum(result * grad)` for the nodes."""
    weights, share = options.hop_weights, options.teleport
    inputs = [start]  # of each hop
    for hop in range(1, options.hops if options.needs_hops else 0):
        inputs.append(steps.forward(inputs[-1], blend_of(options, hop, start, None)))

    of_hop = steps.added(None, grad, weights[-1] if weights else 1)
    teleported = None
    for hop in range(options.hops, 0, -1):
        if share is not None:
            teleported = steps.added(teleported, of_hop, share)
            of_hop = steps.added(None, of_hop, 1 - share)
        of_hop = steps.backward(inputs.pop() if options.needs_hops else start, of_hop)
        if weights:
            of_hop = steps.added(of_hop, grad, weights[hop - 1])
    return steps.added(teleported, of_hop, 1)


class WholeSteps:
    """These steps hold the whole graph. With --edge-grad, they add up the edges' gradients as they go."""

    def __init__(self, graph: EdgeList, options: GraphGradOptions) -> None:
        self._graph, self._backend, self._options = graph, graph.backend, options
        values = graph.values if needs_values(options) else None
        self._backward = Csr.of(graph, graph.by_sender, graph.receivers, values)
        self._of_values: Array | None = None

    @functools.cached_property
    def _forward(self) -> Csr:
        return Csr.by_receiver(self._graph)

    def forward(self, vectors: Array, blend: Blend | None) -> Array:
        return self._forward.reduce(vectors, [self._options.reduce], blend)[self._options.reduce]

    def backward(self, vectors: Array, grad: Array) -> Array:
        graph, options = self._graph, self._options
        if options.reduce == "mean":
            grad = shared_out(self._backend, grad, graph.by_receiver.sizes)
        result = self.forward(vectors, None) if options.has_gates else None
        hop = HopGradient(self._backend, graph.operator, vectors, grad, result)
        if options.edge_grad is not None:
            self._of_values = self.added(self._of_values, hop.of_values(graph), 1)
        return (
            hop.of_winners(self._backward)
            if options.has_gates
            else self._backward.reduce(grad, ["sum"])["sum"]
        )

    def added(self, total: Array | None, values: Array, factor: float) -> Array:
        return added(self._backend, total, values, factor)

    def of_edges(self, input_edges: int) -> Array | None:
        """Return the gradient of each input edge's value, if that was asked for."""
        return None if self._of_values is None else _of_input_edges(self._graph, self._of_values, input_edges)


def added(backend: Backend, total: Array | None, values: Array, factor: float) -> Array:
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


def shared_out(backend: Backend, grad: Array, degrees: Array) -> Array:
    """Return what each receiver of a mean passes back along each of its edges."""
    if grad.dtype == np.int64:
        warn_if_truncated(grad, degrees)
    divisors = np.maximum(degrees, 1)[:, None].astype(grad.dtype)
    return backend.combine("div", Operand(grad), Operand(divisors), grad.dtype.name)


def needs_values(options: GraphGradOptions) -> bool:
    """Return whether the gradient of a sender's vector depends on the edges' values."""
    return options.has_gates or options.edge_op in _SCALING


def _of_input_edges(graph: EdgeList, own: Array, input_edges: int) -> Array:
    """Return each input edge's gradient. It includes its reverse's, and is 0 for a dropped edge."""
    assert graph.origins is not None
    if graph.degrees:
        own = _through_norm(graph, own.astype(np.float64))
    return graph.backend.group_by(graph.origins, input_edges + 1).sums(graph.backend, own)[:-1]


def _through_norm(graph: EdgeList, own: Array) -> Array:
    """Apply the chain rule to --norm. A weight is part of one or two degrees, which scale other edges too."""
    effects, chained = own * graph.values, own * scales_of(graph.degrees)
    for sums, ends, groups in graph.degrees:
        assert groups
        chained -= (groups.sums(graph.backend, effects) * reciprocal(len(graph.degrees) * sums)[:, None])[
            ends
        ]
    return chained


class HopGradient:
    """This class differentiates `sum(hop * grad)`. Every array is on the device, and of one type."""

    def __init__(
        self,
        backend: Backend,
        operator: str,
        features: Array,
        grad: Array,
        result: Array | None,
        step_values: int = STEP_VALUES,
    ) -> None:
        """`grad` is what each receiver passes back along an edge. Only max and min need the `result`."""
        self._backend, self._operator, self._features = backend, operator, features
        self._grad, self._result = grad, result
        self._dtype, self._width = features.dtype.name, features.shape[1]
        self._step_edges = max(1, min(STEP_VALUES, step_values) // self._width)

    def of_winners(self, by_sender: Csr) -> Array:
        """Return the gradient of each node's vector for max or min, where only winning messages have one."""
        receivers, values = by_sender.other_ends, by_sender.values
        factors = values if self._operator in _SCALING else None
        self._check_overflow(factors, 1)
        sums: Array = self._backend.xp.zeros_like(self._features)
        marks = np.arange(0, len(receivers), self._step_edges)
        all_offsets = self._backend.to_host(by_sender.offsets)
        for first, stop in pairwise(sorted({*np.searchsorted(all_offsets, marks).tolist(), len(sums)})):
            offsets, edges = (
                all_offsets[first : stop + 1],
                slice(int(all_offsets[first]), int(all_offsets[stop])),
            )
            senders = spread(
                self._backend.xp.arange(first, stop), by_sender.offsets[first : stop + 1] - edges.start
            )
            terms = Operand(self._grad, receivers[edges])
            if factors is not None:
                terms = self._combine(self._operator, terms, Operand(factors[edges]))
            gated = self._gated(terms, senders, receivers[edges], None if values is None else values[edges])
            sums[first:stop] = self._sums(gated, offsets - offsets[0])
        return sums

    def of_values(self, graph: EdgeList) -> Array:
        """Return the gradient of each edge's value, as that is after the edits."""
        assert graph.values is not None
        own: Array = self._backend.xp.empty_like(graph.values)
        self._check_overflow(self._features if self._operator == "mul" else None, 2 * self._width)
        for start in range(0, len(graph), self._step_edges):
            some = slice(start, start + self._step_edges)
            edges = graph.senders[some], graph.receivers[some], graph.values[some]
            terms = self._gated(self._edge_terms(*edges), *edges)
            if own.shape[1] < self._width:
                terms = self._sums(terms.reshape(-1, 1), np.arange(len(terms) + 1) * self._width)
            own[some] = terms
        return own

    def _edge_terms(self, senders: Array, receivers: Array, values: Array) -> Operand:
        """Return the receiver's gradient times the message's derivative by the value, for some edges."""
        terms = Operand(self._grad, receivers)
        if self._operator in _SCALING:
            terms = self._combine("mul", terms, Operand(self._features, senders))
        for _ in range(2 if self._operator == "div" else 0):
            terms = self._combine("div", terms, Operand(values))
        sign = -1 if self._operator in ("sub", "div") else 1
        return self._combine(
            "mul", terms, Operand(self._backend.xp.full((len(values), 1), sign, self._dtype))
        )

    def _gated(self, terms: Operand, senders: Array, receivers: Array, values: Array | None) -> Array:
        """Return `terms`, but for max and min with zeros where the edge's message is not the result."""
        if self._result is None:
            return terms.values
        messages = Operand(self._features, senders)
        if values is not None:
            messages = self._combine(self._operator, messages, Operand(values))
        ties = self._combine("equal", messages, Operand(self._result, receivers))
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
            check_int64(magnitude(self._grad) * factor * terms)
