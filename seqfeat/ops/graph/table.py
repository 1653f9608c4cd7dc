"""A table whose vectors are propagated over a graph before ids are looked up in it."""

from dataclasses import replace

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.data.table import EmbeddingTable
from seqfeat.inputs.tables.choice import FOR_GRAPH
from seqfeat.inputs.tables.open import open_table
from seqfeat.inputs.tables.source import TableSource
from seqfeat.ops.feature import Counts, MemoryEstimate
from seqfeat.ops.graph.features import Graph
from seqfeat.ops.graph.sources import Sources
from seqfeat.ops.lookup import SharedTable
from seqfeat.options.graph import GraphOptions
from seqfeat.options.table import TableOptions


class PropagatedTable(SharedTable):
    """Its rows are the receivers. The vectors never leave the device."""

    def __init__(self, file: TableSource, table: TableOptions, options: GraphOptions) -> None:
        # Padding is among the ids that are looked up, which in a bipartite graph are not the senders'.
        self._padding_id = table.padding_idx if options.is_bipartite else table.padding_id
        nodes = open_table(
            file, replace(table, padding_idx=None) if options.is_bipartite else table, FOR_GRAPH
        )
        if nodes.has_integers:
            options = replace(options, dtype=options.dtype or "float32")
        sources = Sources.open(options, nodes)
        if sources.receivers.has_text_keys:
            table.check_with_text_keys(sources.receivers.name)
        self._graph = Graph(options, sources)
        self.counts = self._graph.counts = Counts(options.op, [nodes.name])
        header = replace(
            sources.receivers,
            width=nodes.width,
            dtype=self._graph.results[0].column.dtype,
            read=lambda: sources.receivers.loaded,
            files=[*nodes.files, *sources.files],
        )
        super().__init__(header)

    def load(self) -> None:
        self._graph.load()

    def memory(self) -> list[MemoryEstimate]:
        return self._graph.needs()

    def workload(self) -> Workload:
        return self._graph.workload(lambda _: 0)

    def _table(self, backend: Backend) -> EmbeddingTable:
        (values,) = self._graph.compute(backend)
        return replace(
            self.info.loaded, values=backend.cast(values, self.info.dtype), padding_id=self._padding_id
        )
