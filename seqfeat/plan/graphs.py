"""These functions build the graph features. Only a job that has one imports them."""

from collections.abc import Collection
from dataclasses import replace

from seqfeat.context import warn
from seqfeat.data.names import match
from seqfeat.errors import UsageError, listed
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import FOR_GRAPH, choose_key, open_file, open_table, possible_keys
from seqfeat.inputs.tables.source import TableSource
from seqfeat.ops.feature import Feature
from seqfeat.ops.graph.features import Graph, GraphGrad
from seqfeat.ops.graph.sources import Sources
from seqfeat.options.graph import GraphGradOptions, GraphOptions
from seqfeat.options.job import FeatureSpec
from seqfeat.options.table import NO_KEY, TableOptions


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


def build_graph(options: GraphOptions, nodes: TableInfo, nodes_file: TableSource) -> Feature:
    return Graph(options, Sources.open(options, nodes))


def build_graph_grad(options: GraphGradOptions, nodes: TableInfo, nodes_file: TableSource) -> Feature:
    sources = Sources.open(options, nodes, taken=[options.grad or ""])
    return GraphGrad(options, sources, _open_gradients(options, sources, nodes_file))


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
