"""The edges as pairs of rows on the device, edited and weighted as the options say."""

import functools
from collections.abc import Callable

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.grouping import Groups, sort_by_key
from seqfeat.backends.ids import UNKNOWN
from seqfeat.data.arrays import Array, where_true
from seqfeat.errors import DataError, RowError
from seqfeat.inputs.edges.open import Endpoints
from seqfeat.ops.graph.sources import Sources, on_device
from seqfeat.ops.lookup import RowFinder, row_finder, shown_id


class EdgeList:
    def __init__(self, sources: Sources, backend: Backend, dtype: str, tracks_origins: bool = False) -> None:
        options, edges = sources.options, sources.edges.loaded
        self.backend, self._xp, self._sources = backend, backend.xp, sources
        self.operator = options.edge_op
        find_sender = row_finder(sources.nodes.loaded, backend)
        find_receiver = row_finder(sources.receivers.loaded, backend) if options.is_bipartite else find_sender
        self.senders = self._rows_of(edges.senders, find_sender)
        self.receivers = self._rows_of(edges.receivers, find_receiver)
        self.values = None  # [edges, 1 or the nodes' width]
        if edges.values is not None:
            self.values = on_device(backend, edges.values, "float64" if options.norm else dtype)
        # The input edge that each came from. One past the last stands for none.
        self.origins: Array | None = self._xp.arange(len(self)) if tracks_origins else None

        self.skipped = self._drop_unknown()
        if options.undirected:
            self._add_reverses()
        if options.dedupe:
            self._drop_repeats()
        if options.self_loops:
            self._add_self_loops()
        self.degrees: tuple[Array, Array] | None = None  # weighted, out and in, where they scale the values
        if options.norm and len(self):
            self._normalize(dtype)

    def __len__(self) -> int:
        return len(self.senders)

    @functools.cached_property
    def by_receiver(self) -> Groups:
        return self.backend.group_by(self.receivers, self._sources.receivers.length)

    @functools.cached_property
    def by_sender(self) -> Groups:
        return self.backend.group_by(self.senders, self._sources.nodes.length)

    @property
    def counts(self) -> list[int]:
        return [len(self) + self.skipped, self.skipped, int((self.by_receiver.sizes == 0).sum())]

    def scales(self) -> Array:
        """What `--norm sym` multiplies each edge's weight by."""
        assert self.degrees
        products = self.degrees[0][self.senders] * self.degrees[1][self.receivers]
        return reciprocal(self._xp.sqrt(products, out=products))[:, None]

    def _rows_of(self, end: Endpoints, find: RowFinder) -> Array:
        has_ids = sum(map(len, end.nulls)) < len(end.ids)
        rows: Array = find(end.ids) if has_ids else self._xp.zeros(len(end.ids), np.int64)
        if end.nulls:
            rows[self.backend.to_device(np.concatenate(end.nulls))] = UNKNOWN
        return rows

    def _drop_unknown(self) -> int:
        """Edges that touch padding go too, uncounted."""
        is_whole = (self.senders | self.receivers) >= 0
        if is_whole.all():
            return 0
        unknown = where_true((self.senders == UNKNOWN) | (self.receivers == UNKNOWN))
        if len(unknown) and self._sources.options.unknown == "error":
            raise self._unknown_edge_error(int(unknown[0]), len(unknown))
        self._keep(where_true(is_whole))
        return len(unknown)

    def _unknown_edge_error(self, edge: int, count: int) -> DataError:
        sources, side = self._sources, int(self.senders[edge] != UNKNOWN)
        end = (sources.edges.loaded.senders, sources.edges.loaded.receivers)[side]
        is_null = any(edge in positions for positions in end.nulls)
        nodes = (sources.nodes, sources.receivers)[side]
        table = (
            f"the chosen rows of {nodes.name}" if nodes.dataset and nodes.dataset.is_filtered else nodes.name
        )
        fault = "the node is null" if is_null else f"node {shown_id(end.ids, edge)} is not in {table}"
        such = "this edge" if count == 1 else f"all {count:,} such edges"
        error = RowError(edge, f"{fault}. --unknown skip would leave out {such}.")
        error.column = sources.edges.columns[side]
        return error.located(*sources.edges.locate(edge))

    def _add_reverses(self) -> None:
        edges = where_true(self.senders != self.receivers)
        self._append(
            self.receivers[edges], self.senders[edges], lambda own: own[edges], lambda own: own[edges]
        )

    def _drop_repeats(self) -> None:
        _, order = sort_by_key(self.backend, self.senders, self._sources.nodes.length)
        receivers, order = sort_by_key(self.backend, self.receivers, self._sources.receivers.length, order)
        senders = self.senders[order]
        is_first = self._xp.ones(len(self), np.bool_)
        is_first[order[1:]] = (senders[1:] != senders[:-1]) | (receivers[1:] != receivers[:-1])
        self._keep(where_true(is_first))

    def _add_self_loops(self) -> None:
        xp = self._xp
        lacks_loop = xp.ones(self._sources.nodes.length, np.bool_)
        lacks_loop[self.senders[where_true(self.senders == self.receivers)]] = False
        nodes = where_true(lacks_loop)
        unchanging = 1 if self.operator in ("mul", "div") else 0
        self._append(
            nodes,
            nodes,
            lambda values: xp.full((len(nodes), values.shape[1]), unchanging, values.dtype),
            lambda _: xp.full(len(nodes), self._sources.edges.length, np.int64),
        )

    def _normalize(self, dtype: str) -> None:
        if self.values is None:
            out = self._xp.bincount(self.senders).astype(np.float64)
            self.degrees = out, self.by_receiver.sizes.astype(np.float64)
            self.values = self.backend.cast(self.scales(), dtype)
            return
        out, into = (
            groups.sums(self.backend, self.values)[:, 0] for groups in (self.by_sender, self.by_receiver)
        )
        for degrees, table in ((out, self._sources.nodes), (into, self._sources.receivers)):
            if (degrees < 0).any():
                file, row = table.loaded.place_of(int((degrees < 0).argmax()))
                raise DataError(
                    f"{file}, row {row}: this node's {self._sources.options.edge_value!r} values add up "
                    "to less than 0, and --norm sym takes the root of that."
                )
        self.degrees = out, into
        self.values = self.backend.cast(self.values * self.scales(), dtype)

    def _keep(self, edges: Array) -> None:
        self.senders, self.receivers = self.senders[edges], self.receivers[edges]
        self.values = None if self.values is None else self.values[edges]
        self.origins = None if self.origins is None else self.origins[edges]

    def _append(
        self,
        senders: Array,
        receivers: Array,
        values: Callable[[Array], Array],
        origins: Callable[[Array], Array],
    ) -> None:
        """`values` and `origins` make the new edges' of the old ones', where there are any."""
        join = self._xp.concatenate
        self.senders, self.receivers = join([self.senders, senders]), join([self.receivers, receivers])
        self.values = None if self.values is None else join([self.values, values(self.values)])
        self.origins = None if self.origins is None else join([self.origins, origins(self.origins)])


def reciprocal(values: Array) -> Array:
    """Of 0, it is 0: a node whose weights add up to nothing sends and receives nothing."""
    inverted: Array = np.where(values == 0, 0.0, 1 / values)
    return inverted
