"""`graph` and `graph-grad` as features. Each is computed whole on the device, and then handed out in rows."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.data.arrays import Array, where_true
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Values
from seqfeat.errors import DataError, RowError
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.feature import Counts, Feature, MemoryEstimate, Result, StartedFeature
from seqfeat.ops.graph.gradient import Gradient
from seqfeat.ops.graph.hops import propagate
from seqfeat.ops.graph.network import EdgeList
from seqfeat.ops.graph.sources import Sources, on_device
from seqfeat.ops.lookup import memory_of, row_finder, shown_id
from seqfeat.options.graph import GraphGradOptions, GraphOptions


class _OnGraph(Feature):
    def __init__(self, sources: Sources, rows_of: TableInfo) -> None:
        """The result has a row for each of `rows_of`."""
        self.sources = sources
        self.counts = Counts(sources.options.op, [sources.vector_name])
        self.files = sources.files
        self.keys, self.vectors = list(filter(None, [rows_of.key_name])), rows_of.vectors
        self.has_text_key = rows_of.has_text_keys
        if rows_of is not sources.nodes:
            self.own_dataset = rows_of.dataset or rows_of.key_dataset()

    def load(self) -> None:
        self.sources.load()

    def _hand_out(self, backend: Backend, wholes: Sequence[Array], batch: Batch) -> list[Values]:
        rows = slice(batch.position, batch.position + len(batch))
        return [
            narrowed(backend, whole[rows], result.column)
            for whole, result in zip(wholes, self.results, strict=True)
        ]


class Graph(_OnGraph):
    def __init__(self, options: GraphOptions, sources: Sources) -> None:
        super().__init__(sources, sources.receivers)
        self._options = options
        self._work_type, dtype = sources.number_types()
        hops = range(options.hops if options.last_hop else 1, options.hops + 1)
        suffixes = [f"{reducer}_hop{hop}" for reducer in options.reduce for hop in hops]
        named = functools.partial(
            options.result_name, sources.vector_name, results_each=len(suffixes) + options.count
        )
        columns = [sources.result_column(named(suffix), dtype) for suffix in suffixes]
        columns += [ResultColumn("in_degree", "int64")] * options.count
        self.results = [Result(column, sources.vector_name) for column in columns]

    def needs(self) -> list[MemoryEstimate]:
        options = self._options
        hops = min(2, options.hops) if options.last_hop else options.hops
        return self.sources.memory(self._work_type, hops * len(options.reduce), sorts=1)

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        return self.sources.workload(hops=self._options.hops * len(self._options.reduce), sorts=1)

    def start(self, backend: Backend) -> StartedFeature:
        return StartedFeature(functools.partial(self._hand_out, backend, self.compute(backend.alone)))

    def compute(self, backend: Backend) -> list[Array]:
        options, network = self._options, EdgeList(self.sources, backend, self._work_type)
        features = on_device(backend, self.sources.nodes.loaded.values, self._work_type)
        wholes = propagate(network, features, options.reduce, options.hops, options.last_hop)
        self.counts.totals[0] = network.counts
        return wholes + [network.by_receiver.sizes] * options.count


class GraphGrad(_OnGraph):
    def __init__(self, options: GraphGradOptions, sources: Sources, grad: TableInfo) -> None:
        """Where `grad` has keys, they are the receivers' in any order."""
        super().__init__(sources, sources.nodes)
        self._options, self._grad = options, grad
        self._place = grad.name + (f", column {grad.vector_name!r}" if grad.vector_name else "")
        self._check_shape()
        self.files = [*self.files, *grad.files]
        if grad.dataset is sources.nodes.dataset:
            self.vectors = [*self.vectors, *grad.vectors]
        self._work_type, dtype = sources.number_types([grad])
        name = options.result_name(sources.vector_name, "grad")
        self.results = [Result(sources.result_column(name, dtype), sources.vector_name)]
        if options.edge_grad is not None:
            self.side_output = options.edge_grad, ResultColumn("grad", dtype, sources.edges.value_width)

    def load(self) -> None:
        super().load()
        _ = self._grad.loaded

    def needs(self) -> list[MemoryEstimate]:
        matrices = 1 + (self._options.reduce != "sum") + (self._grad.key_type is not None)
        grad = memory_of(self._grad)._replace(name=f"the gradient in {self._grad.name}")
        return [*self.sources.memory(self._work_type, matrices, sorts=2), grad]

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        return self.sources.workload(hops=1 if self._options.reduce in ("sum", "mean") else 10, sorts=2)

    def start(self, backend: Backend) -> StartedFeature:
        alone, dtype, edges = backend.alone, self._work_type, self.sources.edges
        network = EdgeList(self.sources, alone, dtype, tracks_origins=self.side_output is not None)
        features = on_device(alone, self.sources.nodes.loaded.values, dtype)
        gradient = Gradient(network, features, self._grad_by_receiver(alone), self._options.reduce)
        self.counts.totals[0] = network.counts
        of_edges = None
        if self.side_output:
            try:
                of_edges = narrowed(alone, gradient.of_edge_values(edges.length), self.side_output[1])
            except RowError as error:
                raise error.located(*edges.locate(error.row)) from error
        hand_out = functools.partial(self._hand_out, backend, [gradient.of_features()])
        return StartedFeature(hand_out, side_values=of_edges)

    def _check_shape(self) -> None:
        grad, rows, width = self._grad, self.sources.receivers.length, self.sources.nodes.width
        if grad.length != rows:
            raise DataError(
                f"{self._place}: the gradient has {grad.length:,} rows, but the hop's result has {rows:,}."
            )
        if rows and grad.width != width:
            raise DataError(
                f"{self._place}, row 0: the gradient has {grad.width} values, "
                f"but the nodes' vectors have {width}."
            )

    def _grad_by_receiver(self, backend: Backend) -> Array:
        grad, receivers = self._grad.loaded, self.sources.receivers.loaded
        values = on_device(backend, grad.values, self._work_type).reshape(
            len(grad.values), self.sources.nodes.width
        )
        if grad.keys is None:
            return values
        keys = np.arange(len(values)) + receivers.start_index if receivers.keys is None else receivers.keys
        rows = row_finder(grad, backend)(keys)
        if (rows < 0).any():
            raise DataError(
                f"{self._place}: node {shown_id(keys, int((rows < 0).argmax()))} has no gradient."
            )
        in_order: Array = values[rows]
        return in_order


def narrowed(backend: Backend, values: Array, column: ResultColumn) -> Array:
    if column.dtype == "int32":
        limits = np.iinfo(np.int32)
        beyond = where_true((values < limits.min) | (values > limits.max))
        if len(beyond):
            row, place = divmod(int(beyond[0]), values.shape[1])
            raise RowError(
                row,
                f"{column.name!r} comes to {int(values[row, place])}, which int32 cannot hold. "
                "Store the features as int64, or use --dtype float64.",
            )
    return backend.cast(values, column.dtype)
