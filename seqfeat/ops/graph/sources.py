"""This module opens a graph's nodes and edges, and checks them against each other before it reads any."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Self

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.backends.reduction import Operand, work_type
from seqfeat.context import warn
from seqfeat.data.arrays import Array, contiguous, is_on_host, widen_bfloat16
from seqfeat.data.layout import ResultColumn
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError, UsageError
from seqfeat.frozen import Frozen
from seqfeat.inputs.edges import EdgeSource, open_edges
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import FOR_GRAPH, open_file, open_keys, open_table
from seqfeat.machine import available_memory
from seqfeat.ops.feature import MemoryEstimate
from seqfeat.ops.lookup import memory_of
from seqfeat.options.graph import EdgeOptions, GraphOptions
from seqfeat.options.table import TableOptions
from seqfeat.options.where import conditions
from seqfeat.storage.files import File

_BYTES_PER_RECEIVER = 64  # offsets and counts
_BYTES_PER_EDGE, _BYTES_PER_SORT = 24, 16  # its two rows and its entry in a `Csr`; its key and its order


class Sources(Frozen):
    """These are the tables and the edges that a graph is made of."""

    options: EdgeOptions
    nodes: TableInfo
    receivers: TableInfo  # the nodes themselves, unless the graph is bipartite
    edges: EdgeSource
    find_seeds: Callable[[], Array] | None = None  # returns which nodes meet --seed-where

    @classmethod
    def open(
        cls, options: EdgeOptions, nodes: TableInfo, normalize: str | None = None, taken: Collection[str] = ()
    ) -> Self:
        """Open the receivers and the edges. `taken` are columns that cannot be the receivers' keys.

        `normalize` applies to any vectors of the receivers, as it has to those of the nodes.
        """
        if nodes.leading_keys:
            raise UsageError("a graph's nodes can have only one --key, as each end of an edge is one column.")
        receivers = nodes
        if options.out_size is not None:
            receivers = numbered_receivers(options.out_size, nodes.width)
        elif options.receivers is not None:
            file = open_file(options.receivers, "--receivers")
            if isinstance(options, GraphOptions) and options.receiver_vector:
                key = () if options.receiver_key is None else (options.receiver_key,)
                table = TableOptions(key=key, vector=options.receiver_vector, normalize=normalize)
                receivers = open_table(file, table, FOR_GRAPH, (), "--receiver-vector", "--receiver-key")
            else:
                receivers = open_keys(file, options.receiver_key, taken, "--receiver-key")
                if options.is_two_way and (name := nodes.vector_name) in file.columns and nodes.vectors:
                    warn(
                        f"the receivers start from zeros. "
                        f"To start them from their own {name!r}, pass --receiver-vector {name}."
                    )
        return cls(
            options, nodes, receivers, open_edges(options, nodes, receivers), _seed_finder(options, nodes)
        )

    def __post_init__(self) -> None:
        if self.has_receiver_vectors and self.receivers.length and self.receivers.width != self.nodes.width:
            raise DataError(
                f"{self.receivers.name}: the receivers' vectors have {self.receivers.width} values, "
                f"but the senders' have {self.nodes.width}."
            )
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

    @property
    def has_receiver_vectors(self) -> bool:
        return self.options.is_two_way and self.receivers.width > 0

    @property
    def first_receiver(self) -> int:
        """Return the receivers' first row in a hop's result. In a two-way graph, the senders come first."""
        return self.nodes.length if self.options.is_two_way else 0

    @property
    def rows_in(self) -> int:
        return self.rows_out if self.options.is_two_way else self.nodes.length

    @property
    def rows_out(self) -> int:
        return self.first_receiver + self.receivers.length

    @property
    def normalizing_ends(self) -> list[bool]:
        """Return the ends whose degrees --norm divides by: False for the senders, True for the receivers."""
        return {"sym": [False, True], "row": [True]}.get(self.options.norm or "", [])

    def value_type(self, dtype: str) -> str:
        """Return the type of the edges' values before --norm, in a graph that computes in `dtype`."""
        return "float64" if self.options.norm else dtype

    def place_of(self, row: int, is_receiver: bool) -> tuple[str, int]:
        """Return the file, and the row in it, of a row of a hop's result or else of its input."""
        if row >= self.first_receiver and (is_receiver or self.options.is_two_way):
            return self.receivers.addressed.place_of(row - self.first_receiver)
        return self.nodes.addressed.place_of(row)

    def start_vectors(self, backend: Backend, dtype: str, vectors: Array | None = None) -> Array:
        """Return the input of the first hop, on the device. `vectors` replace the nodes' own."""
        start = self.seeded(backend, self.nodes.loaded.values if vectors is None else vectors, dtype)
        if not self.options.is_two_way:
            return start
        shape = self.receivers.length, self.nodes.width
        if self.has_receiver_vectors:
            theirs = to_device_as(backend, self.receivers.loaded.values, dtype).reshape(shape)
        else:
            theirs = backend.xp.zeros(shape, dtype)
        return np.concatenate([start, theirs])

    def seeded(self, backend: Backend, vectors: Array, dtype: str, first_node: int = 0) -> Array:
        """Return the vectors of consecutive nodes on the device, with zeros where --seed-where fails."""
        start = to_device_as(backend, vectors, dtype)
        if not self.find_seeds:
            return start
        seeds = backend.to_device(self.seeds[first_node : first_node + len(start)].astype(dtype)[:, None])
        return backend.combine("gate", Operand(start), Operand(seeds), dtype)

    @functools.cached_property
    def seeds(self) -> Array:
        assert self.find_seeds
        seeds = self.find_seeds()
        if not seeds.any():
            warn(f"no row of {self.nodes.name} meets --seed-where, so all start from zeros.")
        return seeds

    def workload(self, hops: int, sorts: int) -> Workload:
        edges = self.edges.length * (1 + self.options.undirected)
        return Workload(edges * hops * self.nodes.width, edges * (sorts + 2 * self.options.dedupe))

    def memory(self, dtype: str, matrices: int, sorts: int) -> list[MemoryEstimate]:
        """Estimate the memory of the graph, and of `matrices` more matrices with a vector for each node."""
        options, nodes, itemsize = self.options, self.nodes, np.dtype(dtype).itemsize
        value_bytes = itemsize * (self.edges.value_width or 1) if options.edge_value or options.norm else 0
        edges = self.edges.length * (1 + options.undirected) + self.rows_in * options.self_loops
        each_edge = _BYTES_PER_EDGE + _BYTES_PER_SORT * (sorts + options.dedupe) + 2 * value_bytes
        as_read = self.edges.held_bytes + self.edges.length * (16 + value_bytes)
        is_copied = nodes.dtype != dtype or options.is_two_way or self.find_seeds is not None
        rows, copies = max(self.rows_in, self.rows_out), matrices + is_copied
        results = rows * (_BYTES_PER_RECEIVER + copies * nodes.width * itemsize)
        return [
            *map(memory_of, dict.fromkeys([nodes, self.receivers])),
            MemoryEstimate(
                f"the edges of {self.edges.name}", as_read, edges * each_edge, self.edges.held_bytes
            ),
            MemoryEstimate("the graph's results", 0, results),
        ]

    def load(self, is_on_gpu: bool) -> None:
        """Read the tables, and the edges unless a GPU will decode them."""
        if not (is_on_gpu and self.edges.for_gpu):
            _ = self.edges.loaded
        _ = self.nodes.loaded, self.receivers.loaded, self.find_seeds and self.seeds

    def number_types(self, others: Sequence[TableInfo] = ()) -> tuple[str, str]:
        """Return the type to compute in and the type to write. Integers stay integers where they can."""
        tables = [self.nodes, *[self.receivers] * self.has_receiver_vectors, *others]
        options, types = self.options, [table.dtype for table in tables]
        if not (options.needs_floats or self.edges.has_float_values) and set(types) <= {"int32", "int64"}:
            return "int64", "int64" if "int64" in types else "int32"
        result = options.result_type("float64" in types)
        # Narrow integers, such as multi-hot flags, are exact in float32.
        wide = [name for name in types if name not in ("bool", "int8", "uint8", "int16", "uint16")]
        return work_type(*wide, result), result

    def result_column(self, name: str, dtype: str) -> ResultColumn:
        width = None if self.nodes.is_scalar else self.nodes.width
        return ResultColumn(name, dtype, width, categories=self.nodes.categories)


def _seed_finder(options: EdgeOptions, nodes: TableInfo) -> Callable[[], Array] | None:
    """Check --seed-where against the nodes' columns, and return what finds the nodes that meet it."""
    if not (isinstance(options, GraphOptions) and options.seed_where):
        return None
    if not nodes.dataset:
        raise UsageError(f"--seed-where needs columns to test, and {nodes.name} has none.")
    from seqfeat.inputs.filters import meeting

    return meeting(nodes.dataset, conditions(options.seed_where, "--seed-where"))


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
    """Return a matrix on the device as `dtype`. One that is there already keeps its subnormal numbers."""
    values = widen_bfloat16(values)
    if is_on_host(values) or values.dtype.kind != "f":
        return backend.to_device(contiguous(values, dtype))
    return backend.cast(backend.to_device(values), dtype)
