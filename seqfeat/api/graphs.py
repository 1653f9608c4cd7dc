"""These are the Python functions `graph` and `graph_grad`, which work on arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, Literal, TypeVar

import numpy as np
import pyarrow as pa

from seqfeat.api.arguments import as_arrow, as_ids, as_tensors, converted, options_from, public
from seqfeat.api.call import call
from seqfeat.api.sequences import FloatType
from seqfeat.api.table import Table, as_table
from seqfeat.data.arrays import Array, bare_rows, true_mask
from seqfeat.data.batch import Batch
from seqfeat.errors import DataError, UsageError, counted
from seqfeat.inputs.edges import Edges, EdgeSource
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.source import as_matrix
from seqfeat.ops.feature import Feature
from seqfeat.ops.graph.features import Graph, GraphGrad
from seqfeat.ops.graph.sources import Sources, numbered_receivers
from seqfeat.options.graph import EdgeOptions, GraphGradOptions, GraphOptions

EdgeOp = Literal["mul", "add", "sub", "div"]
Norm = Literal["sym", "row"]
Some = TypeVar("Some", bound=EdgeOptions)
_EDGES = "the edges"
_ARRAYS = {"edge_value", "edge_where", "seed_where", "receivers", "receiver_vector"}


@public
def graph(
    x: Table | Any,
    src: Any,
    dst: Any = None,
    *,
    reduce: str | Sequence[str] = "sum",
    hops: int = 1,
    edge_value: Any = None,
    edge_op: EdgeOp = "mul",
    edge_where: Any = None,
    undirected: bool = False,
    dedupe: bool = False,
    self_loops: bool = False,
    norm: Norm | None = None,
    teleport: float | None = None,
    combine: str | Sequence[float] = (),
    seed_where: Any = None,
    empty: float = 0.0,
    all_hops: bool = False,
    include_input: bool = False,
    out_size: int | None = None,
    receivers: Table | Any = None,
    receiver_vector: Any = None,
    sender_output: bool = False,
    unknown: Literal["error", "skip"] = "error",
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Reduce `x[src[e]]` into row `dst[e]` for every edge, `hops` times over, and return the last hop.

    For nodes with keys, pass a `Table` as `x`. `src` may be a sparse matrix, with no `dst`.
    One reducer returns an array, and several a dict. `all_hops` or `include_input` makes each a list of hops.
    With `sender_output`, the result is a pair: that of the receivers, and that of the senders.
    """
    arguments = dict(locals())
    if all_hops and len(combine):
        raise UsageError("combine gives one result, which holds the input and every hop. Leave out all_hops.")
    given = _GraphCall(
        GraphOptions,
        arguments,
        last_hop=not (all_hops or len(combine)),
        sender_output="sender_output" if sender_output else None,
    )
    options = given.options
    results = given.call(Graph(options, given.sources), given.sources.receivers.length, device)

    def by_reducer(arrays: list[Any]) -> Any:
        start, rest = arrays[:include_input], arrays[include_input:]
        each = len(rest) // len(options.reduce)
        chains = [start + rest[first : first + each] for first in range(0, len(rest), each)]
        own = chains if all_hops or include_input else [chain[0] for chain in chains]
        return (
            own[0]
            if isinstance(reduce, str) and len(own) == 1
            else dict(zip(options.reduce, own, strict=True))
        )

    count = len(options.suffixes)
    return (
        (by_reducer(results[:count]), by_reducer(results[count:])) if sender_output else by_reducer(results)
    )


@public
def graph_grad(
    x: Table | Any,
    src: Any,
    dst: Any = None,
    grad: Any = None,
    *,
    reduce: Literal["sum", "mean", "max", "min"] = "sum",
    hops: int = 1,
    edge_value: Any = None,
    edge_op: EdgeOp = "mul",
    edge_where: Any = None,
    edge_grad: bool = False,
    undirected: bool = False,
    dedupe: bool = False,
    self_loops: bool = False,
    norm: Norm | None = None,
    teleport: float | None = None,
    combine: str | Sequence[float] = (),
    out_size: int | None = None,
    receivers: Table | Any = None,
    unknown: Literal["error", "skip"] = "error",
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Return x's gradient of `sum(graph(x, ...) * grad)`, or with `edge_grad` also `edge_value`'s.

    `grad` is required. Pass it by name if `src` is a sparse matrix.
    """
    if grad is None:
        raise UsageError("grad is missing. After a sparse matrix, pass it by name.")
    given = _GraphCall(
        GraphGradOptions,
        dict(locals()),
        grad_file="grad",
        grad=None,
        edge_grad="edge_grad" if edge_grad else None,
    )
    table = Table(grad)._shared.info
    given.arrays.append(table.loaded.values)
    feature = GraphGrad(given.options, given.sources, replace(table, name="grad"))
    results = given.call(feature, given.sources.nodes.length, device)
    return tuple(results) if edge_grad else results[0]


class _GraphCall(Generic[Some]):
    """This holds the arrays of one call as the options, nodes and edges that a graph feature reads."""

    def __init__(self, kind: type[Some], arguments: dict[str, Any], **others: Any) -> None:
        x = arguments["x"] if isinstance(arguments["x"], Table) else converted("x", arguments["x"])
        table = as_table(x)
        nodes = table._shared.info if table is x else replace(table._shared.info, name="x")
        if nodes.hash or nodes.quantized:
            raise UsageError("x is hashed or quantised, but a graph needs plain vectors that its edges name.")
        receivers = _receivers(arguments["receivers"], arguments.get("receiver_vector"))
        if hasattr(arguments["src"], "tocoo"):
            arguments = arguments | _from_sparse(arguments, nodes, receivers)
        elif arguments["dst"] is None:
            raise UsageError("dst is missing. It may be left out only if src is a sparse matrix.")
        # Where the options name files and columns, a call has arrays.
        names = {name: name for name in _ARRAYS if arguments.get(name) is not None} | {"edges": _EDGES}
        names |= {"receivers": "receivers"} if receivers else {}
        self.options = options = options_from(
            kind, arguments | dict.fromkeys(_ARRAYS & arguments.keys()) | names, src=None, dst=None, **others
        )
        if options.out_size is not None:
            receivers = numbered_receivers(options.out_size, nodes.width)
        seeds = _mask("seed_where", arguments.get("seed_where"), nodes.length, "node")
        edges = _edges(arguments, nodes, receivers or nodes)
        self.sources = Sources(
            options, nodes, receivers or nodes, edges, None if seeds is None else lambda: seeds
        )
        self._shape, model = table._shape, nodes.loaded.values if table is x else x
        self.arrays = [model, edges.loaded.senders.ids, edges.loaded.receivers.ids, edges.loaded.values]
        self.arrays += [self.sources.receivers.loaded.values] * self.sources.has_receiver_vectors

    def call(self, feature: Feature, rows: int, device: str) -> list[Any]:
        """Compute the feature, and give the results for nodes the shape of their features."""
        results = call(feature, Batch(bare_rows(rows)), self.arrays, device)
        if not isinstance(self.arrays[0], pa.Array):
            for index in range(len(results if isinstance(feature, Graph) else feature.results)):
                results[index] = results[index].reshape(len(results[index]), *self._shape)
        return results


def _receivers(receivers: Any, vectors: Any) -> TableInfo | None:
    """Return the receivers that a `Table`, or their keys or vectors or both, stand for."""
    if isinstance(receivers, Table):
        if vectors is not None:
            raise UsageError("receivers is a Table, which has its own vectors. Leave out receiver_vector.")
        return replace(receivers._shared.info, name="receivers")
    if vectors is not None:
        return replace(Table(vectors, receivers)._shared.info, name="receivers")
    if receivers is None:
        return None
    keys = converted("receivers", receivers)
    if keys.type.num_fields if isinstance(keys, pa.Array) else keys.ndim > 1:
        raise UsageError(
            "receivers takes their keys, or a Table. Pass a matrix of their vectors as receiver_vector."
        )
    return replace(Table(np.zeros(len(keys), np.bool_), keys)._shared.info, name="receivers", width=0)


def _from_sparse(arguments: dict[str, Any], nodes: TableInfo, receivers: TableInfo | None) -> dict[str, Any]:
    """Return the arguments for the edges of a sparse matrix, each from its row to its column."""
    if arguments["dst"] is not None or arguments["edge_value"] is not None:
        raise UsageError("a sparse matrix holds the edges' ends and values. Leave out dst and edge_value.")
    if any(each.key_type is not None or each.loaded.start_index for each in (nodes, receivers) if each):
        raise UsageError(
            "a sparse matrix names nodes by their rows. Pass their vectors with no keys or start_index."
        )
    matrix, out_size = arguments["src"].tocoo(), arguments["out_size"]
    if len(matrix.shape) != 2 or matrix.shape[0] != nodes.length:
        cause = f"the sparse matrix has the shape {matrix.shape}, but there are {nodes.length} senders."
        raise DataError(
            cause
            + " If its columns are the senders, pass its transpose." * (matrix.shape[-1] == nodes.length)
        )
    wanted = receivers.length if receivers else out_size
    if wanted not in (None, matrix.shape[1]):
        raise DataError(f"the sparse matrix has {matrix.shape[1]} columns, but there are {wanted} receivers.")
    if wanted is None and matrix.shape[1] != nodes.length:
        out_size = matrix.shape[1]
    return {"src": matrix.row, "dst": matrix.col, "edge_value": matrix.data, "out_size": out_size}


def _mask(name: str, data: Any, length: int, noun: str) -> Array | None:
    """Return an argument that has a boolean for each node or edge, on the host. A null counts as false."""
    if data is None:
        return None
    if isinstance(data, str):
        raise UsageError(f"{name} takes a boolean for each {noun}. Conditions on columns need a Job.")
    array = as_arrow(name, data)
    if len(array) != length or (length and array.type != pa.bool_()):
        raise DataError(
            f"{name} needs a boolean for each of the {counted(length, noun)}, "
            f"and has {len(array)} of {array.type}."
        )
    return true_mask(array) if length else np.zeros(0, np.bool_)


def _edges(arguments: dict[str, Any], nodes: TableInfo, receivers: TableInfo) -> EdgeSource:
    """Check the edges' arrays against the nodes and each other, and wrap them like a file of edges."""
    (senders, sender_type), (targets, target_type) = (as_ids(end, arguments[end]) for end in ("src", "dst"))
    nodes.check_ids("src", sender_type)
    receivers.check_ids("dst", target_type)
    values = None if arguments["edge_value"] is None else as_tensors("edge_value", arguments["edge_value"])
    lengths = [len(senders.ids), len(targets.ids), *([] if values is None else [len(values)])]
    if len(set(lengths)) > 1:
        raise DataError(f"src, dst and any edge_value must be equally long, and their lengths are {lengths}.")
    matrix = None if values is None else as_matrix(values)
    is_wanted = _mask("edge_where", arguments["edge_where"], lengths[0], "edge")
    return EdgeSource(
        name=_EDGES,
        length=lengths[0],
        columns=("src", "dst"),
        value_width=math.prod(values.shape[1:]) if values is not None and values.ndim > 1 else None,
        has_float_values=values is not None and not np.can_cast(values.dtype, np.int64),
        read=lambda: Edges(
            senders, targets, matrix, None if is_wanted is None else np.flatnonzero(~is_wanted)
        ),
        locate=lambda edge: (_EDGES, edge),
    )
