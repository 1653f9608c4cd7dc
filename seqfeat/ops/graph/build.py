"""These functions build `graph` and `graph-grad` for a job, whose input they read as the nodes."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from seqfeat.context import warn
from seqfeat.data.arrays import Array, Texts
from seqfeat.data.names import match
from seqfeat.errors import UsageError, listed
from seqfeat.formats.registry import NAMELESS
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import FOR_GRAPH, choose_key, normalized, open_file, open_table, possible_keys
from seqfeat.inputs.tables.source import TableSource, Vectors
from seqfeat.ops.feature import Feature, Result
from seqfeat.ops.graph.features import Graph, GraphGrad, GraphOverResult
from seqfeat.ops.graph.sources import Sources
from seqfeat.options.graph import GraphGradOptions, GraphOptions
from seqfeat.options.table import NO_KEY, TableOptions


def build_graph(
    options: GraphOptions, table: TableOptions, file: TableSource, earlier: Mapping[str, Result]
) -> Feature:
    """Build a graph over the input's own vectors, or over one of the `earlier` results."""
    if earlier.keys().isdisjoint(table.vector):
        return Graph(options, Sources.open(options, open_nodes(options, table, file), table.normalize))
    if len(table.vector) > 1:
        raise UsageError(
            f"a graph reads one earlier result, and --vector names {listed(table.vector)}. "
            "Give each a graph of its own."
        )
    result = earlier[table.vector[0]]
    sources = Sources.open(options, _nodes_of_result(result, table, file), table.normalize)
    return GraphOverResult(options, sources, result, table.normalize)


def build_graph_grad(
    options: GraphGradOptions, table: TableOptions, file: TableSource, earlier: Mapping[str, Result]
) -> Feature:
    """Build a graph's gradient, which reads only stored columns."""
    for name in earlier.keys() & {
        *table.vector,
        *([] if options.grad in file.columns or options.grad_file else [options.grad]),
    }:
        raise UsageError(
            f"graph-grad cannot read the earlier result {name!r}. "
            "Write it in one job, and run graph-grad in another."
        )
    sources = Sources.open(options, open_nodes(options, table, file), taken=[options.grad or ""])
    return GraphGrad(options, sources, _open_gradients(options, sources, file))


def open_nodes(options: object, table: TableOptions, file: TableSource) -> TableInfo:
    """Open the input as the table of nodes, for a feature that has `options`."""
    taken = []
    if isinstance(options, GraphGradOptions) and not (options.grad_file or options.is_bipartite):
        taken = match(options.grad, file.columns, "--grad", file.name) if options.grad else []
    return open_table(file, table, FOR_GRAPH, taken)


def _nodes_of_result(result: Result, table: TableOptions, file: TableSource) -> TableInfo:
    """Describe nodes that have the input's keys, and the width and type of a result that is yet to come."""
    column, rows = result.column, next(iter(file.columns.values())).rows
    if column.name in file.columns:
        raise UsageError(
            f"--vector {column.name!r} is an input column and an earlier result. Rename the result."
        )
    if not column.is_dense:
        raise UsageError(
            f"a graph needs one vector for each node, and {column.name!r} holds sequences. Pool it first."
        )

    def read(key: str | None) -> tuple[Array | Texts | None, list[Array]]:
        return file.read(key, [])[0] if key else None, [np.empty((rows, 0), np.float32)]

    blank = np.empty((0, *filter(None, [column.width])), column.dtype)
    vectors = Vectors(column.name, [], rows, [blank], read, is_mapped=True, categories=column.categories)
    nodes = open_table(file, replace(table, normalize=None), FOR_GRAPH, [NAMELESS], vectors=vectors)
    if table.normalize:
        return replace(nodes, dtype=normalized(blank.reshape(0, nodes.width), table.normalize).dtype.name)
    return nodes


def _open_gradients(options: GraphGradOptions, sources: Sources, nodes_file: TableSource) -> TableInfo:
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
