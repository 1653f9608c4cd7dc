"""These are the Python functions `graph` and `graph_grad`, which work on arrays."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from seqfeat.api.arguments import as_ids, as_tensors, converted, options_from
from seqfeat.api.call import call
from seqfeat.api.sequences import FloatType
from seqfeat.api.table import Table, as_table
from seqfeat.data.arrays import bare_rows
from seqfeat.data.batch import Batch
from seqfeat.errors import DataError
from seqfeat.inputs.edges import Edges, EdgeSource
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.source import as_matrix
from seqfeat.ops.feature import Feature
from seqfeat.ops.graph.features import Graph, GraphGrad
from seqfeat.ops.graph.sources import Sources, numbered_receivers
from seqfeat.options.graph import EdgeOptions, GraphGradOptions, GraphOptions

EdgeOp = Literal["mul", "add", "sub", "div"]
_EDGES = "the edges"


def graph(
    x: Table | Any,
    src: Any,
    dst: Any,
    *,
    reduce: str | Sequence[str] = "sum",
    hops: int = 1,
    edge_value: Any = None,
    edge_op: EdgeOp = "mul",
    undirected: bool = False,
    dedupe: bool = False,
    self_loops: bool = False,
    norm: Literal["sym"] | None = None,
    out_size: int | None = None,
    unknown: Literal["error", "skip"] = "error",
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Reduce `x[src[e]]` into row `dst[e]` for every edge, `hops` times over, and return the last hop.

    For nodes with keys, pass a `Table` as `x`. One reducer returns an array, and several a dict.
    """
    options = options_from(GraphOptions, locals(), **_edge_options(edge_value), last_hop=True)
    given = _GraphCall(options, x, src, dst, edge_value)
    results = given.call(Graph(options, given.sources), given.sources.receivers.length, device)
    if isinstance(reduce, str) and len(results) == 1:
        return results[0]
    return dict(zip(options.reduce, results, strict=True))


def graph_grad(
    x: Table | Any,
    src: Any,
    dst: Any,
    grad: Any,
    *,
    reduce: Literal["sum", "mean", "max", "min"] = "sum",
    edge_value: Any = None,
    edge_op: EdgeOp = "mul",
    edge_grad: bool = False,
    undirected: bool = False,
    dedupe: bool = False,
    self_loops: bool = False,
    norm: Literal["sym"] | None = None,
    out_size: int | None = None,
    unknown: Literal["error", "skip"] = "error",
    dtype: FloatType | None = None,
    device: str = "auto",
) -> Any:
    """Return x's gradient of `sum(graph(x, ...) * grad)`, or with `edge_grad` also `edge_value`'s."""
    gradients = {"grad_file": "grad", "grad": None, "edge_grad": "edge_grad" if edge_grad else None}
    options = options_from(GraphGradOptions, locals(), **_edge_options(edge_value), **gradients)
    given, table = _GraphCall(options, x, src, dst, edge_value), Table(grad)._shared.info
    given.arrays.append(table.loaded.values)
    feature = GraphGrad(options, given.sources, replace(table, name="grad"))
    results = given.call(feature, given.sources.nodes.length, device)
    return tuple(results) if edge_grad else results[0]


def _edge_options(edge_value: Any) -> dict[str, Any]:
    """Return the options that name files and columns, where a call has arrays."""
    return {
        "edges": _EDGES,
        "src": None,
        "dst": None,
        "edge_value": None if edge_value is None else "edge_value",
    }


class _GraphCall:
    """This holds the arrays of one call as the nodes and edges that a graph feature reads."""

    def __init__(self, options: EdgeOptions, x: Any, src: Any, dst: Any, edge_value: Any) -> None:
        x = x if isinstance(x, Table) else converted("x", x)
        table = as_table(x)
        nodes = table._shared.info if table is x else replace(table._shared.info, name="x")
        receivers = nodes if options.out_size is None else numbered_receivers(options.out_size, nodes.width)
        self.sources = Sources(options, nodes, receivers, _edges(src, dst, edge_value, nodes, receivers))
        edges, self._shape = self.sources.edges.loaded, table._shape
        model = nodes.loaded.values if table is x else x
        self.arrays = [model, edges.senders.ids, edges.receivers.ids, edges.values]

    def call(self, feature: Feature, rows: int, device: str) -> list[Any]:
        """Compute the feature, and give its results the shape of the nodes' features."""
        results = call(feature, Batch(bare_rows(rows)), self.arrays, device)
        if not isinstance(self.arrays[0], pa.Array):
            for index in range(len(feature.results)):
                results[index] = results[index].reshape(rows, *self._shape)
        return results


def _edges(src: Any, dst: Any, edge_value: Any, nodes: TableInfo, receivers: TableInfo) -> EdgeSource:
    """Check the edges' arrays against the nodes and each other, and wrap them like a file of edges."""
    (senders, sender_type), (targets, target_type) = as_ids("src", src), as_ids("dst", dst)
    nodes.check_ids("src", sender_type)
    receivers.check_ids("dst", target_type)
    values = None if edge_value is None else as_tensors("edge_value", edge_value)
    lengths = [len(senders.ids), len(targets.ids), *([] if values is None else [len(values)])]
    if len(set(lengths)) > 1:
        raise DataError(f"src, dst and any edge_value must be equally long, and their lengths are {lengths}.")
    matrix = None if values is None else as_matrix(values)
    return EdgeSource(
        name=_EDGES,
        length=lengths[0],
        columns=("src", "dst"),
        value_width=math.prod(values.shape[1:]) if values is not None and values.ndim > 1 else None,
        has_float_values=values is not None and not np.can_cast(values.dtype, np.int64),
        read=lambda: Edges(senders, targets, matrix),
        locate=lambda edge: (_EDGES, edge),
    )
