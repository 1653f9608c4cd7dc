"""This module turns the edges into pairs of table rows, and edits and weights them as the options say."""

import functools
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.grouping import Groups, sort_by_key
from seqfeat.backends.ids import UNKNOWN
from seqfeat.data.arrays import Array, Texts, first_true, where_true
from seqfeat.errors import DataError, RowError
from seqfeat.ops.graph.reading import read_edges
from seqfeat.ops.graph.sources import Sources
from seqfeat.ops.lookup import row_finder, shown_id

_NewRows = Callable[[Array], Array]  # makes the rows of new edges from those of the old ones


class Degrees(NamedTuple):
    """These are the weighted degrees of the nodes at one end of the edges."""

    sums: Array  # for each node, in float64
    ends: Array  # for each edge
    groups: Groups | None  # of the edges by that end, if they have values


class EdgeList:
    """An edge list holds each edge's sender, receiver and value, on the device."""

    def __init__(self, sources: Sources, backend: Backend, dtype: str, tracks_origins: bool = False) -> None:
        options = sources.options
        self.backend, self._xp, self._sources = backend, backend.xp, sources
        self.operator = options.edge_op
        find_sender = row_finder(sources.nodes.loaded, backend)
        find_receiver = row_finder(sources.receivers.loaded, backend) if options.is_bipartite else find_sender
        finders, value_type = (find_sender, find_receiver), "float64" if options.norm else dtype
        self.senders, self.receivers, self.values = read_edges(sources.edges, backend, finders, value_type)
        # The input edge that each edge came from. An added self-loop has the number of input edges.
        self.origins: Array | None = self._xp.arange(len(self)) if tracks_origins else None

        self.skipped = self._drop_unknown()
        if sources.first_receiver:
            self.receivers = self.receivers + sources.first_receiver
        if options.undirected:
            self._add_reverses()
        if options.dedupe:
            self._drop_repeats()
        if options.self_loops:
            self._add_self_loops()
        self.degrees: list[Degrees] = []  # that scale the values: any of the senders, and the receivers'
        if options.norm and len(self):
            self._normalize(dtype)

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
        return [len(self) + self.skipped, self.skipped, int((self.by_receiver.sizes == 0).sum())]

    def scales(self) -> Array:
        """Return what --norm multiplies each edge's weight by."""
        divisors = self.degrees[0].sums[self.degrees[0].ends]
        if len(self.degrees) == 2:
            divisors *= self.degrees[1].sums[self.degrees[1].ends]
            self._xp.sqrt(divisors, out=divisors)
        return reciprocal(divisors)[:, None]

    def _drop_unknown(self) -> int:
        """Drop the edges with an unknown end, and count them. Those that touch padding go uncounted."""
        is_known = (self.senders | self.receivers) >= 0
        if is_known.all():
            return 0
        unknown = where_true((self.senders == UNKNOWN) | (self.receivers == UNKNOWN))
        if len(unknown) and self._sources.options.unknown == "error":
            raise self._unknown_edge_error(int(unknown[0]), len(unknown))
        self._keep(where_true(is_known))
        return len(unknown)

    def _unknown_edge_error(self, edge: int, count: int) -> DataError:
        """Return the error for the first of `count` edges that have an unknown end."""
        sources, side = self._sources, int(self.senders[edge] != UNKNOWN)
        end = (sources.edges.loaded.senders, sources.edges.loaded.receivers)[side]
        is_null = any(edge in positions for positions in end.nulls)
        nodes = (sources.nodes, sources.receivers)[side]
        is_filtered = nodes.dataset and nodes.dataset.is_filtered
        table = f"the chosen rows of {nodes.name}" if is_filtered else nodes.name
        fault = "the node is null" if is_null else f"node {shown_id(end.ids, edge)} is not in {table}"
        such = "this edge" if count == 1 else f"all {count:,} such edges"
        cause = f"{fault}. --unknown skip would leave out {such}."
        if is_filtered and not is_null:
            cause += " To keep every node, and have only some send their own vectors, use --seed-where."
        elif isinstance(end.ids, Texts) and not is_null and "|" in end.ids[edge]:
            cause += " If it is a list of nodes, pass --edge-list-separator '|'."
        elif side and not (is_null or sources.options.is_bipartite):
            cause += " If the receivers are another kind of node than the senders, pass --receivers."
        return RowError(edge, cause, sources.edges.columns[side]).located(*sources.edges.locate(edge))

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

    def _add_self_loops(self) -> None:
        """Add a loop to each node that has none, with a value that leaves the node's vector unchanged."""
        xp = self._xp
        lacks_loop = xp.ones(self._sources.rows_in, np.bool_)
        lacks_loop[self.senders[where_true(self.senders == self.receivers)]] = False
        nodes = where_true(lacks_loop)
        neutral = 1 if self.operator in ("mul", "div") else 0
        self._append(
            nodes,
            nodes,
            lambda values: xp.full((len(nodes), values.shape[1]), neutral, values.dtype),
            lambda _: xp.full(len(nodes), self._sources.edges.length, np.int64),
        )

    def _normalize(self, dtype: str) -> None:
        """Divide each edge's weight by its receiver's degree, or by the root of both its ends' degrees."""
        is_symmetric = self._sources.options.norm == "sym"
        sides = [False, True] if is_symmetric else [True]
        self.degrees = [self._degrees(is_receiver) for is_receiver in sides]
        for is_receiver, degrees in zip(sides, self.degrees, strict=True):
            if is_symmetric and (node := first_true(degrees.sums < 0)) is not None:
                file, row = self._sources.place_of(node, is_receiver)
                raise DataError(
                    f"{file}, row {row}: this node's {self._sources.options.edge_value!r} values add up "
                    "to less than 0, but --norm sym needs the square root of that sum."
                )
        self.values = self.backend.cast(
            self.scales() if self.values is None else self.values * self.scales(), dtype
        )

    def _degrees(self, is_receiver: bool) -> Degrees:
        ends = self.receivers if is_receiver else self.senders
        if self.values is not None:
            groups = self.by_receiver if is_receiver else self.by_sender
            return Degrees(groups.sums(self.backend, self.values)[:, 0], ends, groups)
        counts = self.by_receiver.sizes if is_receiver else self._xp.bincount(ends)  # which needs no sort
        return Degrees(counts.astype(np.float64), ends, None)

    def _keep(self, edges: Array) -> None:
        self.senders, self.receivers = self.senders[edges], self.receivers[edges]
        self.values = None if self.values is None else self.values[edges]
        self.origins = None if self.origins is None else self.origins[edges]

    def _append(self, senders: Array, receivers: Array, values: _NewRows, origins: _NewRows) -> None:
        """Add edges. `values` and `origins` are called only if the list has those."""
        join = self._xp.concatenate
        self.senders, self.receivers = join([self.senders, senders]), join([self.receivers, receivers])
        self.values = None if self.values is None else join([self.values, values(self.values)])
        self.origins = None if self.origins is None else join([self.origins, origins(self.origins)])


def reciprocal(values: Array) -> Array:
    """Return 1 / `values`, or 0 for 0, so that a node of degree 0 sends and receives nothing."""
    return np.where(values == 0, 0.0, 1 / values)
