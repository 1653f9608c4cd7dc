"""This module opens a graph's nodes and edges, and checks them against each other before it reads any."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.backends.reduction import work_type
from seqfeat.context import warn
from seqfeat.data.arrays import Array, contiguous, widen_bfloat16
from seqfeat.data.layout import ResultColumn
from seqfeat.data.names import match
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError, UsageError, listed
from seqfeat.frozen import Frozen
from seqfeat.inputs.edges import EdgeSource, open_edges
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import FOR_GRAPH, choose_key, open_file, open_keys, open_table, possible_keys
from seqfeat.inputs.tables.source import TableSource
from seqfeat.machine import available_memory
from seqfeat.ops.feature import MemoryEstimate
from seqfeat.ops.lookup import memory_of
from seqfeat.options.graph import EdgeOptions, GraphGradOptions
from seqfeat.options.job import FeatureSpec
from seqfeat.options.table import NO_KEY, TableOptions
from seqfeat.storage.files import File

_BYTES_PER_RECEIVER = 64  # offsets and counts
_BYTES_PER_EDGE, _BYTES_PER_SORT = 24, 16  # its two rows and its entry in a `Csr`; its key and its order


class Sources(Frozen):
    """These are the tables and the edges that a graph is made of."""

    options: EdgeOptions
    nodes: TableInfo
    receivers: TableInfo  # the nodes themselves, unless the graph is bipartite
    edges: EdgeSource

    @classmethod
    def open(cls, options: EdgeOptions, nodes: TableInfo, taken: Collection[str] = ()) -> Self:
        """Open the receivers and the edges. `taken` are columns that cannot be the receivers' keys."""
        receivers = nodes
        if options.out_size is not None:
            receivers = numbered_receivers(options.out_size, nodes.width)
        elif options.receivers is not None:
            file = open_file(options.receivers, "--receivers")
            receivers = open_keys(file, options.receiver_key, taken, "--receiver-key")
        return cls(options, nodes, receivers, open_edges(options, nodes, receivers))

    def __post_init__(self) -> None:
        width, column = self.edges.value_width or 1, self.options.edge_value
        if self.edges.length and width not in (1, self.nodes.width):
            file, row = self.edges.locate(0)
            raise DataError(
                f"{file}, column {column!r}, row {row}: an edge's vector has {width} values, "
                f"but the nodes' have {self.nodes.width}."
            )
        if self.options.norm and width > 1:
            raise UsageError(f"--norm needs one weight for each edge, and {column!r} holds vectors.")

    @property
    def files(self) -> list[File]:
        return [*self.edges.files, *self.receivers.files]

    @property
    def vector_name(self) -> str:
        return self.nodes.vector_name or "x"

    def workload(self, hops: int, sorts: int) -> Workload:
        edges = self.edges.length * (1 + self.options.undirected)
        return Workload(edges * hops * self.nodes.width, edges * (sorts + 2 * self.options.dedupe))

    def memory(self, dtype: str, matrices: int, sorts: int) -> list[MemoryEstimate]:
        """Estimate the memory of the graph, and of `matrices` more matrices with a vector for each node."""
        options, nodes, itemsize = self.options, self.nodes, np.dtype(dtype).itemsize
        value_bytes = itemsize * (self.edges.value_width or 1) if options.edge_value or options.norm else 0
        edges = self.edges.length * (1 + options.undirected) + nodes.length * options.self_loops
        each_edge = _BYTES_PER_EDGE + _BYTES_PER_SORT * (sorts + options.dedupe) + 2 * value_bytes
        as_read = self.edges.held_bytes + self.edges.length * (16 + value_bytes)
        rows, copies = max(nodes.length, self.receivers.length), matrices + (nodes.dtype != dtype)
        results = rows * (_BYTES_PER_RECEIVER + copies * nodes.width * itemsize)
        return [
            *map(memory_of, dict.fromkeys([nodes, self.receivers])),
            MemoryEstimate(f"the edges of {self.edges.name}", as_read, edges * each_edge),
            MemoryEstimate("the graph's results", 0, results),
        ]

    def load(self, is_on_gpu: bool) -> None:
        """Read the tables, and the edges unless a GPU will decode them."""
        if not (is_on_gpu and self.edges.for_gpu):
            _ = self.edges.loaded
        _ = self.nodes.loaded, self.receivers.loaded

    def number_types(self, others: Sequence[TableInfo] = ()) -> tuple[str, str]:
        """Return the type to compute in and the type to write. Integers stay integers where they can."""
        options, types = self.options, [table.dtype for table in (self.nodes, *others)]
        wants_floats = options.dtype or options.norm or options.edge_op == "div"
        if not (wants_floats or self.edges.has_float_values) and set(types) <= {"int32", "int64"}:
            return "int64", "int64" if "int64" in types else "int32"
        result = options.result_type("float64" in types)
        # Narrow integers, such as multi-hot flags, are exact in float32.
        wide = [name for name in types if name not in ("bool", "int8", "uint8", "int16", "uint16")]
        return work_type(*wide, result), result

    def result_column(self, name: str, dtype: str) -> ResultColumn:
        return ResultColumn(name, dtype, None if self.nodes.is_scalar else self.nodes.width)


def numbered_receivers(count: int, width: int) -> TableInfo:
    """Return the receivers of --out-size, as a table that has neither keys nor vectors."""
    size = count * (4 * width + _BYTES_PER_RECEIVER)
    if size > available_memory():
        raise UsageError(
            f"--out-size {count} needs {size / 2**30:,.0f} GB, more than this machine has. If the "
            "receivers' ids are not row numbers, list them in --receivers."
        )
    table = EmbeddingTable(f"the {count} receivers of --out-size", np.empty((count, 0), np.float32))
    return TableInfo.of(table)


def to_device_as(backend: Backend, values: Array, dtype: str) -> Array:
    return backend.to_device(contiguous(widen_bfloat16(values), dtype))


def open_nodes(spec: FeatureSpec, file: TableSource, computed: Collection[str] = ()) -> TableInfo:
    """Open the input of a graph as its table of nodes. `computed` names the results of earlier features."""
    assert spec.table
    for name in set(spec.table.options.vector).intersection(computed):
        raise UsageError(
            f"a graph needs all of {name!r} at once, but this job computes it chunk by chunk. "
            "Write it in one job, and run the graph in another."
        )
    options, taken = spec.options, []
    if isinstance(options, GraphGradOptions) and not (options.grad_file or options.is_bipartite):
        taken = match(options.grad, file.columns, "--grad", file.name) if options.grad else []
    return open_table(file, spec.table.options, FOR_GRAPH, taken)


def open_gradients(options: GraphGradOptions, sources: Sources, nodes_file: TableSource) -> TableInfo:
    """Open the gradients. A separate file is matched to the receivers by its key, or else by position."""
    path, key = options.grad_file or options.receivers, options.grad_key
    file = nodes_file if path is None else open_file(path, "--grad-file")
    if key is None and options.grad_file and sources.receivers.key_name in file.columns:
        key = sources.receivers.key_name
    table = TableOptions(key=(NO_KEY,), vector=(options.grad,) if options.grad else ())
    grad = open_table(file, table, FOR_GRAPH, flag="--grad")
    if key is None:
        if options.grad_file and (keys := possible_keys(file, grad.length, grad.vectors)):
            warn(
                f"{file.name} was matched to the receivers by position. If its ids are in {listed(keys)}, "
                f"pass --grad-key. If not, --grad-key {NO_KEY} silences this."
            )
        return grad
    choose_key(file, key, grad.length, (), "--grad-key")
    grad = open_table(file, replace(table, key=(key,)), FOR_GRAPH, flag="--grad")
    if grad.key_type is not None:
        sources.receivers.check_ids(f"{file.name}, column {key!r}", grad.key_type)
    return grad
