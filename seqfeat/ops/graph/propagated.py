"""A `PropagatedTable` is a table whose vectors have travelled over one graph, or over several in turn."""

from collections.abc import Callable
from dataclasses import replace

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.data.arrays import Array
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import UsageError
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, MemoryEstimate
from seqfeat.ops.graph.features import Graph
from seqfeat.ops.graph.sources import Sources
from seqfeat.ops.lookup import SharedTable, memory_of
from seqfeat.options.job import TableSpec


class PropagatedTable(SharedTable):
    """This table is propagated before ids are looked up in it. Its rows are the last graph's receivers."""

    counts: Counts
    can_be_partitioned = True
    read_spilled: Callable[[], Array] | None = None  # returns the vectors, if partitions computed them

    def __init__(self, info: TableInfo, spec: TableSpec) -> None:
        """Check the graphs of `spec` against the nodes `info`, each against the receivers of the last."""
        table, graphs = spec.options, spec.graphs
        self._padding_id = info.padding_id if spec.is_addressed_by_nodes else table.padding_idx
        self.graphs: list[Graph] = []
        for options in graphs:
            in_floats = replace(options, dtype=options.dtype or "float32") if info.has_integers else options
            sources = Sources.open(in_floats, info, table.normalize)
            self.graphs.append(Graph(in_floats, sources))
            info = replace(
                sources.receivers,
                width=info.width,
                dtype=self.graphs[-1].results[0].column.dtype,
                categories=info.categories,
                read=lambda receivers=sources.receivers: receivers.addressed,  # type: ignore[misc]
                by_rows=None,
                files=[*info.files, *sources.files],
            )
        if info.has_text_keys:
            table.check_with_text_keys(info.name)
        self.counts = Counts(graphs[0].op, [graph.sources.nodes.name for graph in self.graphs])
        if table.hash and (info.key_type is not None or not info.length):
            raise UsageError(f"--hash needs rows that go by their numbers, which {info.name} does not have.")
        super().__init__(replace(info, hash=table.hash))

    def load(self, is_on_gpu: bool) -> None:
        for graph in [] if self.read_spilled else self.graphs:
            graph.load(is_on_gpu)

    def memory(self) -> list[MemoryEstimate]:
        if self.read_spilled:
            return [memory_of(replace(self.info, held_bytes=self.info.value_bytes + 8 * self.info.length))]
        return [need for graph in self.graphs for need in graph.memory()]

    def workload(self) -> Workload:
        return Workload(*map(sum, zip(*(graph.workload(lambda _: 0) for graph in self.graphs), strict=True)))

    def _table(self, backend: Backend) -> EmbeddingTable:
        values = self.read_spilled() if self.read_spilled else self._propagated(backend)
        return replace(self.info.loaded, values=values, padding_id=self._padding_id, hash=self.info.hash)

    def _propagated(self, backend: Backend) -> Array:
        """Propagate the vectors, which stay on the device throughout."""
        values = None
        for number, graph in enumerate(self.graphs):
            (values,) = graph.prepare(backend)(values)
            values = backend.cast(values[graph.sources.first_receiver :], graph.results[0].column.dtype)
            self.counts.totals[number] = graph.counts.totals[0]
        assert values is not None
        return values
