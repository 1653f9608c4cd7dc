"""`PartitionedEdges` groups a graph's edges by one of their ends. A partition has a range of nodes.

    1. count the edges at each end, to cut the nodes into ranges of about equal work
    2. deal the edges into those ranges                 3. edit and sort each partition into a `Csr`
    4. with --norm, scale each partition's values by the degrees of all nodes

A node's edges stay in the order that they have in memory: the input's, then their reverses, then its loop.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.data.arrays import Array, allocate, spread
from seqfeat.data.batch import Batch
from seqfeat.inputs.edges import Edges
from seqfeat.ops.graph.edges import Degrees, EdgeList, UnknownEnd, check_degrees, normalized_values
from seqfeat.ops.graph.hops import Csr
from seqfeat.ops.graph.reading import DeviceEdges, end_finders, note_read_on_host, with_table_rows
from seqfeat.ops.graph.sources import Sources
from seqfeat.plan.scan import Scan
from seqfeat.spill.matrix import Slice, SpilledMatrix, Tile
from seqfeat.spill.shuffle import MAX_PARTITIONS, grouped
from seqfeat.spill.steps import Made, Steps, Workplace
from seqfeat.spill.store import Store, Stored, StoreFile
from seqfeat.storage.files import release_mapped_pages

_BINS_BITS = 14  # the edges are counted in up to 2^14 bins of nodes
_BYTES_PER_EDGE, _BYTES_PER_NODE = 64, 64  # while a partition is sorted
_PARTITIONS_SHARE = 0.7  # of the memory, for those that are sorted at once
_READING_SHARE = 0.25  # the rest is for the arrays that a chunk of edges turns into


class Partition(NamedTuple):
    """A partition is the edges at a range of nodes, as the arrays of a `Csr`."""

    first: int
    stop: int
    offsets: Stored
    other_ends: Stored
    values: Stored | None

    @classmethod
    def parse(cls, first: int, stop: int, *arrays: Any) -> "Partition":
        return cls(first, stop, Stored(*arrays[0]), Stored(*arrays[1]), arrays[2] and Stored(*arrays[2]))

    def read(self, store: Store, backend: Backend, operator: str, columns: slice | None) -> Csr:
        """Return the edges, with those `columns` of any vectors among their values, or else no values."""
        values = store.read(self.values) if self.values and columns else None
        if values is not None and values.shape[1] > 1:
            values = np.ascontiguousarray(values[:, columns])
        return Csr(backend, operator, store.read(self.offsets), _wide(store.read(self.other_ends)), values)


class Grouped(NamedTuple):
    """These are all the edges, grouped by one end."""

    partitions: list[Partition]
    sizes: SpilledMatrix  # how many edges each node has
    degrees: SpilledMatrix  # the sum of their weights, if --norm needs it
    edges: int
    bare_nodes: int  # that have none


class _Dealing(NamedTuple):
    """This item deals some spans of the edges."""

    spans: range
    by_receiver: bool
    bounds: list[int]  # of each partition's nodes


class _Sorting(NamedTuple):
    """This item sorts one partition."""

    nodes: range
    by_receiver: bool
    pieces: list[list[Stored]]  # of the senders, of the receivers, and of any values


class PartitionedEdges:
    """This is the base of the partitioned work on a graph."""

    store: Store

    def __init__(self, sources: Sources, dtype: str) -> None:
        self._sources, self._dtype = sources, dtype
        self._nodes = sources.rows_in, sources.rows_out  # at each end
        self._shift = max(0, max(self._nodes).bit_length() - _BINS_BITS)
        self._index_type = np.dtype(np.int32 if max(self._nodes) < 2**31 else np.int64)
        has_values = sources.options.edge_value or sources.options.norm
        self._value_bytes = 8 * (sources.edges.value_width or 1) if has_values else 0

    def edge_bytes(self, ends: Sequence[bool]) -> tuple[int, int]:
        """Estimate the bytes of the edges while they are grouped by `ends`, and afterwards."""
        sources, index = self._sources, self._index_type.itemsize
        edges = sources.edges.length * (1 + sources.options.undirected)
        values = self._value_bytes * np.dtype(self._dtype).itemsize // 8
        grouped_bytes = len(ends) * (edges * (index + values) + 16 * max(self._nodes))
        return grouped_bytes + edges * (2 * index + values), grouped_bytes

    def group(self, steps: Steps, ends: Sequence[bool], node_bytes: int) -> tuple[list[Grouped], int]:
        """Group the edges by each of `ends`, where True is the receivers. Also count the skipped edges.

        `node_bytes` is the memory that each node of a partition will take during a hop.
        """
        sources, options = self._sources, self._sources.options
        shares = steps.sizes.shares(self._scan().parts[0])
        counted = steps.run(self._count, shares)
        note_read_on_host(sources.edges)
        skipped = sum(each[1] for each in counted)
        unknown = [UnknownEnd(*each[2]) for each in counted if each[2]]
        if unknown and options.unknown == "error":
            raise unknown[0].error(sources, skipped)

        is_symmetric = options.undirected and not options.edge_value  # so both ends have the same degrees
        needed = dict.fromkeys([*(end or is_symmetric for end in sources.normalizing_ends), *ends])
        by_end = {}
        for end in needed:
            bins = np.sum([np.zeros(self._bins(end), np.int64), *(each[0][end] for each in counted)], axis=0)
            by_end[end] = self._group_by(steps, shares, end, self._bounds(steps, bins, end, node_bytes))
        degrees = [by_end[end or is_symmetric].degrees.slices[0] for end in sources.normalizing_ends]
        for end in ends if degrees else ():
            partitions = by_end[end].partitions
            values = steps.run_parallel(self._scale, [(partition, end, degrees) for partition in partitions])
            steps.discard(partition.values.file for partition in partitions if partition.values)
            partitions[:] = (
                each._replace(values=Stored(*own)) for each, own in zip(partitions, values, strict=True)
            )
        for end in needed.keys() - ends:
            self.discard(steps, by_end[end])
        return [by_end[end] for end in ends], skipped

    @staticmethod
    def discard(steps: Steps, edges: Grouped) -> None:
        steps.discard(each.file for own in edges.partitions for each in (own.offsets, own.values) if each)

    def _bins(self, by_receiver: bool) -> int:
        return (self._nodes[by_receiver] >> self._shift) + 1

    def _bounds(self, steps: Steps, bins: Array, by_receiver: bool, node_bytes: int) -> list[int]:
        """Cut the nodes into ranges whose edges fit in memory. A bin that is too large stays alone."""
        sizes, nodes = steps.sizes, self._nodes[by_receiver]
        costs = bins * (_BYTES_PER_EDGE + 3 * self._value_bytes) + (
            _BYTES_PER_NODE + node_bytes << self._shift
        )
        room = min(_PARTITIONS_SHARE * sizes.memory, costs.sum() / sizes.min_partitions) / sizes.items_at_once
        room, bounds, held = max(room, 2 * costs.sum() / MAX_PARTITIONS), [0], 0
        for number, cost in enumerate(costs.tolist()):
            if held and held + cost > room and number << self._shift < nodes:
                bounds.append(number << self._shift)
                held = 0
            held += cost
        return [*bounds, nodes]

    def _group_by(self, steps: Steps, shares: list[range], by_receiver: bool, bounds: list[int]) -> Grouped:
        dealt = steps.run(self._deal, [_Dealing(share, by_receiver, bounds) for share in shares])
        blocks = [([Stored(*each) for each in arrays], offsets) for own in dealt for arrays, offsets in own]
        items = []
        for number, nodes in enumerate(pairwise(bounds)):
            pieces = [
                [array.rows(*offsets[group : group + 2]) for array in arrays]
                for group in (2 * number, 2 * number + 1)
                for arrays, offsets in blocks
                if offsets[group] < offsets[group + 1]
            ]
            items.append(
                _Sorting(range(*nodes), by_receiver, [list(each) for each in zip(*pieces, strict=True)])
            )
        arrays, sizes, degrees, bare = zip(*steps.run_parallel(self._sort, items), strict=True)
        steps.discard(own[0].file for own, _ in blocks)
        partitions = [Partition.parse(*each) for each in arrays]
        return Grouped(
            partitions,
            SpilledMatrix(steps, self.store, bounds[-1], [0, 1], "int64", sizes),
            SpilledMatrix(steps, self.store, bounds[-1], [0, 1], "float64", filter(None, degrees)),
            sum(each.other_ends.shape[0] for each in partitions),
            sum(bare),
        )

    def _scan(self) -> Scan:
        edges = self._sources.edges
        assert edges.dataset and edges.by_rows
        return Scan(edges.dataset, edges.by_rows.stored, [], in_parts=False)

    def _stream(
        self,
        place: Workplace,
        spans: range,
        encode: Callable[[EdgeList, Edges, int], tuple[Any, int]],
        append: Callable[[Any], None],
    ) -> None:
        """Stream some spans. `encode` gets their edges as table rows and as read, and their position."""
        sources, backend, scan = self._sources, place.backend, place.once("scan", self._scan)
        finders, by_rows = place.once("finders", lambda: end_finders(sources, backend)), sources.edges.by_rows

        def read(batch: Batch) -> tuple[Any, int]:
            assert by_rows
            edges = by_rows.read(batch.arrow)
            graph = EdgeList(
                sources, backend, with_table_rows(edges, backend, finders, sources.value_type(self._dtype))
            )
            release_mapped_pages()
            return encode(graph, edges, batch.position)

        place.stream(scan, scan.parts[0][spans.start : spans.stop], read, append, share=_READING_SHARE)

    def _count(self, place: Workplace, spans: range) -> tuple[list[list[int]], int, UnknownEnd | None]:
        """Count the edges in each bin of senders and of receivers, and those that name no node."""
        counted: list[tuple[int, UnknownEnd | None]] = []
        bins = [np.zeros(self._bins(end), np.int64) for end in (False, True)]

        def count(graph: EdgeList, edges: Edges, position: int) -> tuple[Any, int]:
            unknown = graph.drop_unknown()
            graph.orient()
            own = [np.bincount(ends >> self._shift) for ends in (graph.senders, graph.receivers)]
            return (own, graph.skipped, unknown and UnknownEnd.of(edges, *unknown, position)), 0

        def add(chunk: tuple[list[Array], int, UnknownEnd | None]) -> None:
            for total, own in zip(bins, chunk[0], strict=True):
                total[: len(own)] += own
            counted.append(chunk[1:])

        self._stream(place, spans, count, add)
        first = next((unknown for _, unknown in counted if unknown), None)
        return [each.tolist() for each in bins], sum(skipped for skipped, _ in counted), first

    def _deal(self, place: Workplace, item: _Dealing) -> list[tuple[list[Stored], list[int]]]:
        """Write a block for each chunk. It has two groups for each partition: its edges, and its reverses."""
        firsts, blocks = np.arange(self._bins(item.by_receiver)) << self._shift, []
        group_of_bin = (2 * (np.searchsorted(item.bounds[:-1], firsts, "right") - 1)).astype(np.uint16)

        def deal(graph: EdgeList, *_: object) -> tuple[Any, int]:
            graph.drop_unknown()
            forward = len(graph)
            graph.orient()
            groups = group_of_bin.take(
                (graph.receivers if item.by_receiver else graph.senders) >> self._shift
            )
            groups[forward:] += 1
            order, offsets = grouped(groups, 2 * (len(item.bounds) - 1))
            ends = [each.astype(self._index_type) for each in (graph.senders, graph.receivers)]
            arrays = [each.take(order, 0) for each in (*ends, graph.values) if each is not None]
            return (arrays, offsets.tolist()), sum(each.nbytes for each in arrays)

        with self.store.writing() as file:
            self._stream(
                place, item.spans, deal, lambda own: blocks.append((list(map(file.add, own[0])), own[1]))
            )
        return blocks

    def _sort(self, place: Workplace, item: _Sorting) -> tuple[Partition, Tile, Tile | None, int]:
        """Return a partition, its nodes' numbers of edges and degrees, and how many nodes have no edge."""
        sources, backend, (nodes, by_receiver, _) = self._sources, place.backend, item
        graph = EdgeList(sources, backend, self._read_pieces(item.pieces))
        graph.complete(nodes)
        own, others = (graph.receivers, graph.senders) if by_receiver else (graph.senders, graph.receivers)
        groups = backend.group_by(own - nodes.start, len(nodes))
        sizes, degrees, values = groups.sizes[:, None], None, None
        if sources.options.norm:
            is_weighted = graph.values is not None and len(graph)
            sums = groups.sums(backend, graph.values) if is_weighted else sizes.astype(np.float64)  # type: ignore[arg-type]
            if by_receiver in sources.normalizing_ends:
                check_degrees(sources, sums[:, 0], by_receiver, nodes.start)
            degrees = self._written(lambda file: Tile.write(file, nodes.start, 0, sums))
        if graph.values is not None:
            values = self._written(lambda file: file.add(graph.values.take(groups.order, 0)))  # type: ignore[union-attr]
        with self.store.writing() as file:
            arrays = file.add(groups.offsets), file.add(others.astype(self._index_type).take(groups.order))
        counts = self._written(lambda file: Tile.write(file, nodes.start, 0, sizes))
        return Partition(nodes.start, nodes.stop, *arrays, values), counts, degrees, int((sizes == 0).sum())

    def _read_pieces(self, pieces: list[list[Stored]]) -> DeviceEdges:
        if pieces:
            senders, receivers, *values = map(self.store.joined, pieces)
            return DeviceEdges(_wide(senders), _wide(receivers), values[0] if values else None)
        sources, none = self._sources, np.zeros(0, np.int64)
        blank = np.zeros((0, sources.edges.value_width or 1), sources.value_type(self._dtype))
        return DeviceEdges(none, none, blank if sources.options.edge_value else None)

    def _scale(self, place: Workplace, item: tuple[Partition, bool, list[Slice]]) -> Stored:
        """Write a partition's values after --norm."""
        partition, by_receiver, slices = item
        sums = [each.whole(place)[:, 0] for each in slices]
        csr = partition.read(self.store, place.backend, "mul", slice(None))
        own = spread(np.arange(partition.first, partition.stop), csr.offsets)
        ends = (own if end == by_receiver else csr.other_ends for end in self._sources.normalizing_ends)
        values = normalized_values(place.backend, csr.values, list(map(Degrees, sums, ends)), self._dtype)
        return self._written(lambda file: file.add(values))

    def _written(self, write: Callable[[StoreFile], Made]) -> Made:
        """Write something into a file of its own, so that it can be removed alone."""
        with self.store.writing() as file:
            return write(file)


def _wide(ends: Array) -> Array:
    wide = allocate(ends.shape, np.int64)
    wide[:] = ends
    return wide
