"""These classes offer graphs to a job. Each computes its whole result on the device before it gives a row."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.context import warn
from seqfeat.data.arrays import Array, bare_rows, where_true
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Values, numbers_of
from seqfeat.errors import DataError, RowError
from seqfeat.inputs.bound import BoundColumn, SequenceColumn
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import normalized
from seqfeat.ops.feature import Compute, Counts, Feature, MemoryEstimate, Result, SideOutput, StartedFeature
from seqfeat.ops.graph.edges import EdgeList
from seqfeat.ops.graph.gradient import WholeSteps, differentiate
from seqfeat.ops.graph.hops import Csr, Matrix, is_finite, propagate
from seqfeat.ops.graph.sources import Sources, to_device_as
from seqfeat.ops.lookup import memory_of, row_finder, shown_id
from seqfeat.ops.rounding import RoundingWatch
from seqfeat.options.graph import GraphGradOptions, GraphOptions


class Rows(Protocol):
    """This is a whole result: an array, or a matrix in the spill folder."""

    def __getitem__(self, rows: slice, /) -> Array: ...


class _GraphFeature(Feature):
    """A graph feature has a result row for each row of `output_nodes`, and returns them batch by batch."""

    def __init__(self, sources: Sources, output_nodes: TableInfo) -> None:
        self.sources = sources
        self.counts = Counts(sources.options.op, [sources.vector_name])
        self.files = sources.files
        _keep_as_nodes(self, output_nodes)
        is_watched = sources.nodes.has_integers and sources.options.dtype in (None, "float64")
        self._watch = RoundingWatch(sources.vector_name) if is_watched else None
        if output_nodes is not sources.nodes:
            self.own_dataset = output_nodes.dataset or output_nodes.key_dataset()

    def load(self, is_on_gpu: bool) -> None:
        self.sources.load(is_on_gpu)

    def slicer(
        self, backend: Backend, arrays: Sequence[Rows], results: Sequence[Result], first: int = 0
    ) -> Compute:
        """Return what gives a batch its rows of whole results, in their output types. Row 0 is `first`."""

        def slice_rows(batch: Batch) -> list[Values]:
            own = [array[first + batch.position : first + batch.position + len(batch)] for array in arrays]
            cast = [
                _cast_result(backend, rows, result.column) for rows, result in zip(own, results, strict=True)
            ]
            if self._watch and own[0].dtype == np.float64:
                floats = [number for number, rows in enumerate(own) if rows.dtype == np.float64]
                exact = [own[each] for each in floats]
                self._watch.check(exact, (cast[each] for each in floats), lambda: exact)
            return list(cast)

        return slice_rows


class Graph(_GraphFeature):
    """The `graph` operation reduces at each receiver what its senders send, for one or more hops."""

    can_be_partitioned = True

    def __init__(self, options: GraphOptions, sources: Sources) -> None:
        super().__init__(sources, sources.receivers)
        self.options, nodes = options, sources.nodes
        self.work_type, dtype = sources.number_types()
        count = len(options.suffixes) + options.count
        names = [
            options.result_name(sources.vector_name, each, results_each=count) for each in options.suffixes
        ]
        columns = [sources.result_column(name, dtype) for name in names]
        columns += [ResultColumn("in_degree", "int64")] * options.count
        self.results = [Result(column, sources.vector_name) for column in columns]
        if options.sender_output is not None:
            rows = nodes.dataset or nodes.key_dataset()
            self.side_output = SideOutput(
                "--sender-output", options.sender_output, rows, self.results, obeys_keep=True
            )
            _keep_as_nodes(self.side_output, nodes)

    @property
    def matrices(self) -> int:
        """Return how many matrices with a vector for each node are held at once, beside the input."""
        options = self.options
        held = min(2, options.hops) if options.last_hop or options.combine else options.hops
        checks_means = self.work_type == "int64" and "mean" in options.reduce  # against their sums
        return held * (1 + bool(options.combine)) * len(options.reduce) + checks_means

    def memory(self) -> list[MemoryEstimate]:
        return self.sources.memory(self.work_type, self.matrices, sorts=1)

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        return self.sources.workload(hops=self.options.hops * len(self.options.reduce), sorts=1)

    def start(self, backend: Backend) -> StartedFeature:
        return self.started(backend, self.prepare(backend.alone)(None))

    def prepare(self, backend: Backend) -> Callable[[Array | None], list[Array]]:
        """Group the edges on the device. Return what propagates given vectors, or else the nodes' own."""
        options, graph = self.options, EdgeList.whole(self.sources, backend, self.work_type)
        csr, degrees = Csr.by_receiver(graph, options.empty), [graph.by_receiver.sizes] * options.count
        self.counts.totals[0] = graph.counts

        def propagated(vectors: Array | None) -> list[Array]:
            start = self.sources.start_vectors(backend, self.work_type, vectors)
            results = propagate(csr.reduce, start, options)
            self.warn_if_overflowed(start, results, is_finite)
            return results + degrees

        return propagated

    def warn_if_overflowed(
        self, start: Matrix, results: Sequence[Matrix], is_finite: Callable[[Matrix], bool]
    ) -> None:
        """Warn if sums have grown from hop to hop until their type could not hold them."""
        options = self.options
        may_grow = options.hops > 1 and not options.norm and "sum" in options.reduce and options.empty == 0
        if may_grow and not all(map(is_finite, results)) and is_finite(start):
            warn(
                "some results are infinite or NaN. "
                "Sums grow with each hop, unless you pass --norm sym or --norm row."
            )

    def started(self, backend: Backend, arrays: Sequence[Rows]) -> StartedFeature:
        """Return the feature with its whole results, which must be in `arrays` by the first batch."""
        of_senders = self.slicer(backend, arrays, self.results) if self.side_output else None
        return StartedFeature(
            self.slicer(backend, arrays, self.results, self.sources.first_receiver), None, of_senders
        )


class GraphOverResult(Graph):
    """This graph's nodes get their vectors from an earlier feature, so it first takes in all of its rows."""

    aggregates = True

    def __init__(
        self, options: GraphOptions, sources: Sources, result: Result, normalize: str | None
    ) -> None:
        super().__init__(options, sources)
        self.column, self.normalize = result.column, normalize
        self.inputs = [SequenceColumn(result.as_input, "own", is_list=False)]

    @property
    def matrices(self) -> int:
        return super().matrices + 1

    def start(self, backend: Backend) -> StartedFeature:
        """Take all the memory now, while a GPU that lacks it can still be given up for the host."""
        nodes, propagate_ = self.sources.nodes, self.prepare(backend.alone)
        vectors = backend.empty((nodes.length, nodes.width), self.column.dtype)
        rows = max(self.sources.rows_in, self.sources.rows_out)
        room = [backend.empty((rows, nodes.width), self.work_type) for _ in range(self.matrices)]
        arrays: list[Array] = []

        def finish() -> None:
            room.clear()
            # On the host, so that the bits are the same as for a stored column.
            start = normalized(backend.to_host(vectors), self.normalize) if self.normalize else vectors
            arrays.extend(propagate_(start))

        return replace(
            self.started(backend, arrays), aggregator=_Collector(self.column.name, vectors, finish)
        )


class _Collector(NamedTuple):
    """This aggregator copies each batch's rows of a result into one matrix on the device."""

    name: str
    vectors: Array
    finish: Callable[[], None]

    def prepare(self, batch: Batch) -> tuple[None, int]:
        rows = self.vectors[batch.position : batch.position + len(batch)]
        rows[...] = numbers_of(batch.columns[self.name]).reshape(rows.shape)
        return None, 0

    def merge(self, prepared: None) -> None:
        """Do nothing, because no two batches have the same rows."""


class GraphGrad(_GraphFeature):
    """The `graph-grad` operation differentiates `graph`. A `grad` with keys may be in any order."""

    def __init__(self, options: GraphGradOptions, sources: Sources, grad: TableInfo) -> None:
        super().__init__(sources, sources.nodes)
        self.options, self.grad = options, grad
        self._place = grad.name + (f", column {grad.vector_name!r}" if grad.vector_name else "")
        rows, width = sources.receivers.length, sources.nodes.width
        if grad.length != rows:
            cause = f"the gradient has {grad.length:,} rows, but the graph's result has {rows:,}."
            raise DataError(f"{self._place}: {cause}")
        if rows and grad.width != width:
            cause = f"the gradient has {grad.width} values, but the nodes' vectors have {width}."
            raise DataError(f"{self._place}, row 0: {cause}")
        self.files = [*self.files, *grad.files]
        if grad.dataset is sources.nodes.dataset:
            self.vectors = [*self.vectors, *grad.vectors]
        self.work_type, dtype = sources.number_types([grad])
        name = options.result_name(sources.vector_name, "grad")
        self.results = [Result(sources.result_column(name, dtype), sources.vector_name)]
        # An edge's gradient is a sum over all columns, so it cannot be taken a slice of them at a time.
        self.can_be_partitioned = options.edge_grad is None
        if options.edge_grad is not None:
            self.side_output = _edge_output(options.edge_grad, sources, dtype)

    def load(self, is_on_gpu: bool) -> None:
        super().load(is_on_gpu)
        _ = self.grad.loaded

    @property
    def matrices(self) -> int:
        """Return how many matrices with a vector for each node are held at once, beside the inputs."""
        options = self.options
        matrices = 1 + (options.reduce != "sum") + (self.grad.key_type is not None) + 3 * options.is_blended
        return matrices + (options.hops - 1 if options.needs_hops else options.hops > 1)

    def memory(self) -> list[MemoryEstimate]:
        grad = memory_of(self.grad)._replace(name=f"the gradient in {self.grad.name}")
        return [*self.sources.memory(self.work_type, self.matrices, sorts=2), grad]

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        return self.sources.workload(hops=self.options.hops * (10 if self.options.has_gates else 1), sorts=2)

    def start(self, backend: Backend) -> StartedFeature:
        """Compute the nodes' gradients, and the edges' too if they are a side output."""
        alone, dtype, side = backend.alone, self.work_type, self.side_output
        graph = EdgeList.whole(self.sources, alone, dtype, tracks_origins=side is not None)
        start, grad = self.sources.start_vectors(alone, dtype), self._grad_by_receiver(alone)
        steps = WholeSteps(graph, self.options)
        of_nodes, of_edges = (
            differentiate(steps, start, grad, self.options),
            steps.of_edges(self.sources.edges.length),
        )
        self.counts.totals[0] = graph.counts
        compute_side = (
            self.slicer(backend, [of_edges], side.results) if side and of_edges is not None else None
        )
        return StartedFeature(self.slicer(backend, [of_nodes], self.results), None, compute_side)

    def _grad_by_receiver(self, backend: Backend) -> Array:
        """Return the gradients on the device, in the order of the receivers."""
        shape = self.grad.length, self.sources.nodes.width
        values = to_device_as(backend, self.grad.loaded.values, self.work_type).reshape(shape)
        return values if self.grad.key_type is None else values[self.grad_rows(backend)]

    def grad_rows(self, backend: Backend) -> Array:
        """Return each receiver's row in gradients that have keys."""
        grad, receivers = self.grad.addressed, self.sources.receivers.addressed
        keys = (
            np.arange(self.grad.length) + receivers.start_index if receivers.keys is None else receivers.keys
        )
        rows: Array = row_finder(grad, backend)(keys)
        if (rows < 0).any():
            node = shown_id(keys, int((rows < 0).argmax()))
            raise DataError(f"{self._place}: node {node} has no gradient.")
        return rows


def _keep_as_nodes(output: Feature, nodes: TableInfo) -> None:
    """Say which columns of an output with a row for each node are its keys, and which its vectors."""
    output.keys, output.vectors = list(filter(None, [nodes.key_name])), nodes.vectors
    output.has_text_key = nodes.has_text_keys


def _edge_output(name: str, sources: Sources, dtype: str) -> SideOutput:
    """Describe the output of --edge-grad, which keeps each edge's two ends and nothing else."""
    edges, result = sources.edges, Result(ResultColumn("grad", dtype, sources.edges.value_width), "the edges")
    rows = edges.dataset or Dataset.of(edges.name, bare_rows(edges.length))
    output = SideOutput("--edge-grad", name, rows, [result], obeys_keep=False)
    output.keys = [end for end in edges.columns if end != result.column.name]
    output.has_text_key = sources.nodes.has_text_keys or sources.receivers.has_text_keys
    return output


def _cast_result(backend: Backend, values: Array, column: ResultColumn) -> Array:
    """Cast values to the column's type, or raise if that is int32 and one does not fit."""
    if column.dtype == "int32":
        limits = np.iinfo(np.int32)
        beyond = where_true((values < limits.min) | (values > limits.max))
        if len(beyond):
            row, place = divmod(int(beyond[0]), values.shape[1])
            cause = f"{column.name!r} comes to {int(values[row, place])}, which int32 cannot hold."
            raise RowError(row, f"{cause} Store the features as int64, or use --dtype float64.")
    return backend.cast(values, column.dtype)
