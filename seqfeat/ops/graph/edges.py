"""This module turns the edges into pairs of table rows, and edits and weights them as the options say."""

import functools
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple, Self

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.grouping import Groups, extremes, sort_by_key
from seqfeat.backends.ids import UNKNOWN
from seqfeat.data.arrays import Array, count_true, first_true, where_true
from seqfeat.errors import DataError, RowError
from seqfeat.inputs.edges import Edges
from seqfeat.ops.graph.reading import DeviceEdges, end_finders, read_edges
from seqfeat.ops.graph.sources import Sources
from seqfeat.ops.lookup import shown_id

_NewRows = Callable[[Array], Array]  # makes the rows of new edges from those of the old ones


class Degrees(NamedTuple):
    """These are the weighted degrees of the nodes at one end of the edges."""

    sums: Array  # for each node, in float64
    ends: Array  # for each edge
    groups: Groups | None = None  # of the edges by that end, if they have values


class UnknownEnd(NamedTuple):
    """This is the first edge that names no node."""

    edge: int
    side: int  # 0 for its sender, and 1 for its receiver
    shown: str | None  # the id, unless it is null

    @classmethod
    def of(cls, edges: Edges, edge: int, side: int, first_edge: int = 0) -> Self:
        """Describe an end of one of some edges, which start at `first_edge` among all."""
        end = (edges.senders, edges.receivers)[side]
        is_null = any(edge in positions for positions in end.nulls)
        return cls(first_edge + edge, side, None if is_null else shown_id(end.ids, edge))

    def error(self, sources: Sources, count: int) -> DataError:
        """Return the error for this edge, which is one of `count` such edges."""
        edge, side, shown = self
        nodes = (sources.nodes, sources.receivers)[side]
        is_filtered = nodes.dataset and nodes.dataset.is_filtered
        table = f"the chosen rows of {nodes.name}" if is_filtered else nodes.name
        fault = "the node is null" if shown is None else f"node {shown} is not in {table}"
        such = "this edge" if count == 1 else f"all {count:,} such edges"
        cause = f"{fault}. --unknown skip would leave out {such}."
        if is_filtered and shown:
            cause += " To keep every node, and have only some send their own vectors, use --seed-where."
        elif shown and "|" in shown:
            cause += " If it is a list of nodes, pass --edge-list-separator '|'."
        elif side and shown and not sources.options.is_bipartite:
            cause += " If the receivers are another kind of node than the senders, pass --receivers."
        return RowError(edge, cause, sources.edges.columns[side]).located(*sources.edges.locate(edge))


class EdgeList:
    """An edge list holds each edge's sender, receiver and value, on the device.

    `whole` applies the options' edits in their order. A partitioned graph applies the same ones in stages.
    """

    def __init__(self, sources: Sources, backend: Backend, edges: DeviceEdges) -> None:
        self.backend, self._xp, self._sources = backend, backend.xp, sources
        self.operator = sources.options.edge_op
        self.senders, self.receivers, self.values = edges
        # The input edge that each edge came from. An added self-loop has the number of input edges.
        self.origins: Array | None = None
        self.skipped = 0
        self.degrees: list[Degrees] = []  # that scale the values: any of the senders, and the receivers'

    @classmethod
    def whole(cls, sources: Sources, backend: Backend, dtype: str, tracks_origins: bool = False) -> Self:
        """Read all the edges, and edit and weight them."""
        options, finders = sources.options, end_finders(sources, backend)
        graph = cls(sources, backend, read_edges(sources.edges, backend, finders, sources.value_type(dtype)))
        graph.origins = backend.xp.arange(len(graph)) if tracks_origins else None
        if (unknown := graph.drop_unknown()) and options.unknown == "error":
            raise UnknownEnd.of(sources.edges.loaded, *unknown).error(sources, graph.skipped)
        graph.orient()
        graph.complete(range(sources.rows_in))
        if options.norm and len(graph):
            graph.degrees = [graph._degrees(is_receiver) for is_receiver in sources.normalizing_ends]
            for is_receiver, degrees in zip(sources.normalizing_ends, graph.degrees, strict=True):
                check_degrees(sources, degrees.sums, is_receiver)
            graph.values = normalized_values(backend, graph.values, graph.degrees, dtype)
        return graph

    def __len__(self) -> int:
        return len(self.senders)

    @functools.cached_property
    def by_receiver(self) -> Groups:
        return self.backend.group_by(self.receivers, self._sources.rows_out)

    @functools.cached_property
    def by_sender(self) -> Groups:
        return self.backend.group_by(self.senders, self._sources.rows_in)

    @property
    def counts(self) -> list[int]:
        """Count all edges, the skipped ones, and the receivers that have none, for the report."""
        return [len(self) + self.skipped, self.skipped, count_true(self.by_receiver.sizes == 0)]

    def drop_unknown(self) -> tuple[int, int] | None:
        """Drop and count the edges with an unknown end, and return the first with its side.

        Edges that touch padding are dropped too, and go uncounted.
        """
        if min(extremes(self.backend, ends)[0] for ends in (self.senders, self.receivers)) >= 0:
            return None
        unknown, first = where_true((self.senders == UNKNOWN) | (self.receivers == UNKNOWN)), None
        if len(unknown):
            first = int(unknown[0]), int(self.senders[int(unknown[0])] != UNKNOWN)
        self.skipped = len(unknown)
        self._keep(where_true((self.senders | self.receivers) >= 0))
        return first

    def orient(self) -> None:
        """Number the receivers as a hop's result does, and add any reverses. Each edge can do so alone."""
        if self._sources.first_receiver:
            self.receivers = self.receivers + self._sources.first_receiver
        if self._sources.options.undirected:
            self._add_reverses()

    def complete(self, nodes: range) -> None:
        """Apply --dedupe and --self-loops. The list has all the edges from `nodes`, or all those to them."""
        if self._sources.options.dedupe:
            self._drop_repeats()
        if self._sources.options.self_loops:
            self._add_self_loops(nodes)

    def _add_reverses(self) -> None:
        take = itemgetter(where_true(self.senders != self.receivers))
        self._append(take(self.receivers), take(self.senders), take, take)

    def _drop_repeats(self) -> None:
        """Keep only the first edge from each sender to each receiver."""
        _, order = sort_by_key(self.backend, self.senders, self._sources.rows_in)
        receivers, order = sort_by_key(self.backend, self.receivers, self._sources.rows_out, order)
        senders = self.senders[order]
        is_first = self._xp.ones(len(self), np.bool_)
        is_first[order[1:]] = (senders[1:] != senders[:-1]) | (receivers[1:] != receivers[:-1])
        self._keep(where_true(is_first))

    def _add_self_loops(self, among: range) -> None:
        """Add a loop to each node that has none, with a value that leaves the node's vector unchanged."""
        xp = self._xp
        lacks_loop = xp.ones(len(among), np.bool_)
        lacks_loop[self.senders[where_true(self.senders == self.receivers)] - among.start] = False
        nodes = where_true(lacks_loop) + among.start
        neutral = 1 if self.operator in ("mul", "div") else 0
        self._append(
            nodes,
            nodes,
            lambda values: xp.full((len(nodes), values.shape[1]), neutral, values.dtype),
            lambda _: xp.full(len(nodes), self._sources.edges.length, np.int64),
        )

    def _degrees(self, is_receiver: bool) -> Degrees:
        ends = self.receivers if is_receiver else self.senders
        if self.values is not None:
            groups = self.by_receiver if is_receiver else self.by_sender
            return Degrees(groups.sums(self.backend, self.values)[:, 0], ends, groups)
        counts = self.by_receiver.sizes if is_receiver else self._xp.bincount(ends)  # which needs no sort
        return Degrees(counts.astype(np.float64), ends, None)

    def _keep(self, edges: Array) -> None:
        take = self.backend.take
        self.senders, self.receivers = take(self.senders, edges), take(self.receivers, edges)
        self.values = None if self.values is None else take(self.values, edges)
        self.origins = None if self.origins is None else take(self.origins, edges)

    def _append(self, senders: Array, receivers: Array, values: _NewRows, origins: _NewRows) -> None:
        """Add edges. `values` and `origins` are called only if the list has those."""
        join = self._xp.concatenate
        self.senders, self.receivers = join([self.senders, senders]), join([self.receivers, receivers])
        self.values = None if self.values is None else join([self.values, values(self.values)])
        self.origins = None if self.origins is None else join([self.origins, origins(self.origins)])


def check_degrees(sources: Sources, sums: Array, is_receiver: bool, first_node: int = 0) -> None:
    """Raise if --norm sym would need the root of a negative degree. `sums` start at `first_node`."""
    if sources.options.norm == "sym" and (node := first_true(sums < 0)) is not None:
        file, row = sources.place_of(first_node + node, is_receiver)
        raise DataError(
            f"{file}, row {row}: this node's {sources.options.edge_value!r} values add up "
            "to less than 0, but --norm sym needs the square root of that sum."
        )


def scales_of(degrees: Sequence[Degrees]) -> Array:
    """Return what --norm multiplies each edge's weight by."""
    divisors = degrees[0].sums[degrees[0].ends]
    if len(degrees) == 2:
        divisors *= degrees[1].sums[degrees[1].ends]
        np.sqrt(divisors, out=divisors)
    return reciprocal(divisors)[:, None]


def normalized_values(
    backend: Backend, values: Array | None, degrees: Sequence[Degrees], dtype: str
) -> Array:
    """Divide each edge's weight by its receiver's degree, or by the root of both its ends' degrees."""
    return backend.cast(scales_of(degrees) if values is None else values * scales_of(degrees), dtype)


def reciprocal(values: Array) -> Array:
    """Return 1 / `values`, or 0 for 0, so that a node of degree 0 sends and receives nothing."""
    return np.where(values == 0, 0.0, 1 / values)
