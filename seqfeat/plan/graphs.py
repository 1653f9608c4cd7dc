"""Makes the features that are graphs. Only a job that has one imports them."""

from dataclasses import replace

from seqfeat.context import warn
from seqfeat.data.names import match
from seqfeat.errors import UsageError, listed
from seqfeat.inputs.tables.choice import FOR_GRAPH, choose_key, keys_beside
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import open_file, open_table
from seqfeat.inputs.tables.source import TableSource
from seqfeat.ops.feature import Feature
from seqfeat.ops.graph.features import Graph, GraphGrad
from seqfeat.ops.graph.sources import Sources
from seqfeat.ops.scope import Scope
from seqfeat.options.graph import GraphGradOptions, GraphOptions
from seqfeat.options.job import FeatureSpec
from seqfeat.options.table import NO_KEY, TableOptions


def open_nodes(spec: FeatureSpec, file: TableSource) -> TableInfo:
    assert spec.table
    options, taken = spec.options, []
    if (
        isinstance(options, GraphGradOptions)
        and options.grad
        and not (options.grad_file or options.is_bipartite)
    ):
        taken = match(options.grad, file.columns, "--grad", file.name)
    return open_table(file, spec.table.options, FOR_GRAPH, taken)


def graph_feature(spec: FeatureSpec, scope: Scope, nodes_file: TableSource) -> Feature:
    options = spec.options
    assert spec.table
    for name in set(spec.table.options.vector).intersection(scope.computed):
        raise UsageError(
            f"a graph needs all of {name!r} at once, and results come in chunks. Write it first."
        )
    nodes = open_nodes(spec, nodes_file)
    if isinstance(options, GraphOptions):
        return Graph(options, Sources.open(options, nodes))
    assert isinstance(options, GraphGradOptions)
    sources = Sources.open(options, nodes, taken=[options.grad or ""])
    return GraphGrad(options, sources, _grad(options, sources, nodes_file))


def _grad(options: GraphGradOptions, sources: Sources, nodes_file: TableSource) -> TableInfo:
    """A file of its own is matched to the receivers by key, where it has one, and else by position."""
    path, key = options.grad_file or options.receivers, options.grad_key
    file = nodes_file if path is None else open_file(path, "--grad-file")
    if key is None and options.grad_file and sources.receivers.key_name in file.columns:
        key = sources.receivers.key_name
    table = TableOptions(key=(NO_KEY,), vector=(options.grad,) if options.grad else ())
    grad = open_table(file, table, FOR_GRAPH, flag="--grad")
    if key is None:
        keys = keys_beside(file, grad.length, grad.vectors) if options.grad_file else []
        if keys:
            warn(
                f"{file.name} was matched to the receivers by position. If its ids are in {listed(keys)}, pass "
                f"--grad-key. If not, --grad-key {NO_KEY} silences this."
            )
        return grad
    choose_key(file, key, grad.length, (), "--grad-key")
    grad = open_table(file, replace(table, key=(key,)), FOR_GRAPH, flag="--grad")
    if grad.key_type is not None:
        sources.receivers.check_ids(f"{file.name}, column {key!r}", grad.key_type)
    return grad
