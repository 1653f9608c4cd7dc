"""These classes compute hops over partitioned edges, on matrices that lie in the spill folder.

They offer the same steps as the arrays in memory do, so `propagate` and `differentiate` direct both.
"""

import functools
from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu.backend import CpuBackend
from seqfeat.backends.reduction import Blend
from seqfeat.context import thread_count
from seqfeat.data.arrays import Array, bare_rows
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import numbers_of
from seqfeat.data.span import BATCH_BYTES, Span
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import normalized
from seqfeat.ops.feature import Result
from seqfeat.ops.graph.features import Graph, GraphOverResult
from seqfeat.ops.graph.hops import Sent, propagate
from seqfeat.ops.graph.sources import Sources, to_device_as
from seqfeat.plan.scan import Scan
from seqfeat.spill.edges import Grouped, Partition, PartitionedEdges
from seqfeat.spill.matrix import Later, Slice, SpilledMatrix, Tile, column_bounds, cut, write_rows
from seqfeat.spill.results import SpilledResults
from seqfeat.spill.steps import Partitioned, Steps, Workplace
from seqfeat.storage.files import release_mapped_pages

_SLICES_SHARE, _GPU_SLICES_SHARE = 0.55, 0.7  # of the memory; the rest is for the partitions
_READING_SHARE = 0.5
# A partition's results and blends are counted as this many copies of its rows, to keep them in their share.
_COPIES_OF_OWN_ROWS = 10


class _Hop(NamedTuple):
    """This item sends one slice along one partition's edges."""

    partition: Partition
    number: int  # of the slice
    columns: slice | None  # of the edges' values, or None to leave those out
    vectors: Slice
    reducers: Sequence[str]
    blend: Blend | None  # whose matrices are slices
    empty: float


class PartitionedHops(PartitionedEdges, Partitioned):
    """This is what a graph and its gradient share: turning tables into matrices, and one hop."""

    def __init__(self, sources: Sources, dtype: str) -> None:
        super().__init__(sources, dtype)
        self.name = f"the graph of {sources.edges.name}"
        self._matrix_bytes = max(self._nodes) * sources.nodes.width * np.dtype(dtype).itemsize

    def _tables(self) -> Sequence[TableInfo]:
        """Return the tables that may be turned into matrices: the nodes first."""
        return self._sources.nodes, self._sources.receivers

    def _cut_columns(self, steps: Steps, slices_at_once: int = 1) -> tuple[list[int], int]:
        """Return the bounds of the slices, and the memory that a partition takes for each of its nodes."""
        sizes, itemsize = steps.sizes, np.dtype(self._dtype).itemsize
        room = min(_SLICES_SHARE * sizes.memory, _GPU_SLICES_SHARE * (sizes.gpu_memory or np.inf))
        bounds = column_bounds(
            self._sources.nodes.width, max(self._nodes) * itemsize * slices_at_once, room, sizes.workers
        )
        return bounds, _COPIES_OF_OWN_ROWS * bounds[1] * itemsize

    def matrix(self, steps: Steps, rows: int, bounds: Sequence[int], tiles: Sequence[Any]) -> SpilledMatrix:
        return SpilledMatrix(steps, self.store, rows, bounds, self._dtype, tiles)

    def _tiles_of_table(self, steps: Steps, number: int, bounds: list[int], first_row: int = 0) -> list[Any]:
        """Write the vectors of one of `_tables`, as the rows of a matrix from `first_row` on."""
        shares = steps.sizes.shares(self._scan_of_table(number).parts[0])
        return list(
            chain(*steps.run(self._write_table, [(number, each, bounds, first_row) for each in shares]))
        )

    def _scan_of_table(self, number: int) -> Scan:
        """Return a scan with a row for each of a table's. It reads only a table that is in columns."""
        table = self._tables()[number]
        # The chunks must leave room for a copy of the vectors, as they would for a result.
        copies = [Result(ResultColumn("", self._dtype, table.width), "")]
        if table.by_rows and table.dataset:
            return Scan(table.dataset, table.by_rows.stored, [], False, copies)
        return Scan(Dataset.of(table.name, bare_rows(table.length)), [], [], False, copies)

    def _write_table(self, place: Workplace, item: tuple[int, range, list[int], int]) -> list[Tile]:
        number, spans, bounds, first_row = item
        scan = place.once("scan", lambda: self._scan_of_table(number))
        vectors = self._vectors_of(place, number)
        stream = functools.partial(
            place.stream, scan, scan.parts[0][spans.start : spans.stop], share=_READING_SHARE
        )
        return self._write_batches(place, stream, vectors, bounds, first_row, are_nodes=number == 0)

    def _vectors_of(self, place: Workplace, number: int) -> Callable[[Batch], Array]:
        """Return what gives a table's vectors for a batch of its scan."""
        table = self._tables()[number]
        if by_rows := table.by_rows:
            return lambda batch: by_rows.read(batch.arrow)
        whole = place.once("table", table.read).values
        return lambda batch: whole[batch.position : batch.position + len(batch)]

    def _write_batches(
        self,
        place: Workplace,
        stream: Callable[[Any, Any], None],
        vectors: Callable[[Batch], Array],
        bounds: list[int],
        first_row: int = 0,
        are_nodes: bool = True,
    ) -> list[Tile]:
        """Write the `vectors` of each batch that `stream` brings. Those of the nodes obey --seed-where."""
        sources, tiles = self._sources, list[Tile]()
        _ = are_nodes and sources.find_seeds and sources.seeds  # once, and not on each thread

        def encode(batch: Batch) -> tuple[tuple[int, list[Array]], int]:
            if are_nodes:
                values = sources.seeded(place.backend, vectors(batch), self._dtype, batch.position)
            else:
                values = to_device_as(place.backend, vectors(batch), self._dtype)
            release_mapped_pages()
            return (first_row + batch.position, cut(values, bounds)), values.nbytes

        with self.store.writing() as file:
            stream(encode, lambda rows: tiles.extend(write_rows(file, *rows)))
        return tiles

    def hop(
        self,
        steps: Steps,
        edges: Grouped,
        vectors: SpilledMatrix,
        reducers: Sequence[str],
        blend: Blend | None = None,
        empty: float = 0.0,
        uses_values: bool = True,
    ) -> dict[str, SpilledMatrix]:
        """Send a matrix along some edges, one slice at a time. Return each reducer's result."""
        groups = []
        for number, columns in enumerate(pairwise(vectors.bounds)):
            own = blend and blend.map(lambda matrix, number=number: matrix.slices[number])  # type: ignore[misc]
            rest = slice(*columns) if uses_values else None, vectors.slices[number], reducers, own, empty
            groups.append([_Hop(partition, number, *rest) for partition in edges.partitions])
        written, rows = steps.run_parallel(self._gather, *groups), edges.partitions[-1].stop
        return {
            name: self.matrix(steps, rows, vectors.bounds, [own[name] for own in written])
            for name in written[0]
        }

    def _gather(self, place: Workplace, hop: _Hop) -> dict[str, Tile]:
        first, stop = hop.partition.first, hop.partition.stop
        sent = place.once("sent", lambda: Sent(place.backend, hop.vectors.whole(place)))
        csr = hop.partition.read(self.store, place.backend, self._sources.options.edge_op, hop.columns)
        blend = hop.blend and hop.blend.map(lambda own: own.read(first, stop))  # type: ignore[attr-defined]
        results = csr._replace(empty=hop.empty).gather(sent, hop.reducers, blend)
        return {name: self._tile(first, hop.number, values) for name, values in results.items()}

    def _tile(self, first_row: int, slice_: int, values: Array) -> Tile:
        return self._written(lambda file: Tile.write(file, first_row, slice_, values))


class PartitionedGraph(PartitionedHops):
    """This computes `graph`. Its state is a matrix for each result."""

    state: list[SpilledMatrix]

    def __init__(
        self,
        graph: Graph,
        input_spans: Callable[[], Sequence[Span]],
        before: "PartitionedGraph | None" = None,
    ) -> None:
        """The nodes' vectors are their own, an earlier result in `input_spans`, or those of `before`."""
        super().__init__(graph.sources, graph.work_type)
        self.graph, self._input_spans, self._before = graph, input_spans, before
        self.counts = graph.counts, 0  # where the report finds the graph's, and their row there

    def stand_in(self) -> SpilledResults:
        results = [Later(self, number) for number in range(len(self.graph.results))]
        self._stand_in = SpilledResults(self.graph, lambda backend: self.graph.started(backend, results))
        return self._stand_in

    def disk_bytes(self) -> int:
        while_grouped, afterwards = self.edge_bytes([True])
        return max(while_grouped, afterwards + (1 + self.graph.matrices) * self._matrix_bytes)

    def compute(self, steps: Steps) -> None:
        graph, options = self.graph, self.graph.options
        bounds, node_bytes = self._cut_columns(steps)
        (edges,), skipped = self.group(steps, [True], node_bytes * len(options.reduce))
        self.partitions, start = len(edges.partitions), self._start(steps, bounds)
        self.counts[0].totals[self.counts[1]] = edges.edges + skipped, skipped, edges.bare_nodes

        results = propagate(functools.partial(self.hop, steps, edges, empty=options.empty), start, options)
        graph.warn_if_overflowed(start, results, lambda matrix: matrix.is_finite)
        self.discard(steps, edges)
        self.state = results + [edges.sizes] * options.count

    def receivers_vectors(self, backend: Backend, first: int, stop: int) -> Array:
        """Return some receivers' rows of the only result, in its own type."""
        start = self._sources.first_receiver
        return backend.cast(self.state[0][start + first : start + stop], self.graph.results[0].column.dtype)

    def as_table(self) -> Array:
        """Return all the receivers' rows of the only result."""
        rows, column = self._sources.receivers.length, self.graph.results[0].column
        values, host = np.empty((rows, self._sources.nodes.width), column.dtype), CpuBackend(thread_count())
        step = max(1, BATCH_BYTES // column.row_bytes)
        host.in_steps(
            rows,
            lambda own: np.copyto(values[own], self.receivers_vectors(CpuBackend(), own.start, own.stop)),
            step,
        )
        return values

    def _start(self, steps: Steps, bounds: list[int]) -> SpilledMatrix:
        """Write the input of the first hop. Receivers that have no vectors are zeros, which need no tiles."""
        sources = self._sources
        if isinstance(self.graph, GraphOverResult):
            shares = steps.sizes.shares(self._input_spans())
            tiles = list(chain(*steps.run(self._write_result, [(share, bounds) for share in shares])))
        else:
            tiles = self._tiles_of_table(steps, 0, bounds)
        if sources.has_receiver_vectors:
            tiles += self._tiles_of_table(steps, 1, bounds, sources.first_receiver)
        return self.matrix(steps, sources.rows_in, bounds, tiles)

    def _vectors_of(self, place: Workplace, number: int) -> Callable[[Batch], Array]:
        if not (before := self._before) or number:
            return super()._vectors_of(place, number)
        return lambda batch: before.receivers_vectors(
            place.backend, batch.position, batch.position + len(batch)
        )

    def _write_result(self, place: Workplace, item: tuple[range, list[int]]) -> list[Tile]:
        graph = self.graph
        assert isinstance(graph, GraphOverResult)

        def vectors(batch: Batch) -> Array:
            values = numbers_of(batch.columns[graph.column.name]).reshape(len(batch), -1)
            return normalized(values, graph.normalize) if graph.normalize else values

        return self._write_batches(
            place, functools.partial(place.stream_pass, self._stand_in, item[0]), vectors, item[1]
        )
