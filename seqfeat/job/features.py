"""Makes each feature of a job, checked against the input, the tables and the features before it."""

from dataclasses import dataclass, replace

from seqfeat.errors import UsageError, listed, prefixed
from seqfeat.io.names import match
from seqfeat.io.rows import Rows
from seqfeat.io.tables import FOR_GRAPH, OpenTable, TableFile, open_file, open_table
from seqfeat.io.tables.choice import choose_key, keys_beside
from seqfeat.ops.arith import Arith
from seqfeat.ops.columns import Scope
from seqfeat.ops.embed import Embed
from seqfeat.ops.embed_grad import EmbedGrad
from seqfeat.ops.feature import Feature
from seqfeat.ops.graph.features import Graph, GraphGrad
from seqfeat.ops.graph.sources import Sources
from seqfeat.ops.graph.table import PropagatedVectors
from seqfeat.ops.lookup import Vectors
from seqfeat.ops.pool import Pool
from seqfeat.options.arith import ArithOptions
from seqfeat.options.embed import EmbedGradOptions, EmbedOptions
from seqfeat.options.graph import GraphGradOptions, GraphOptions
from seqfeat.options.job import FeatureSpec, TableSpec
from seqfeat.options.pool import PoolOptions
from seqfeat.options.table import NO_KEY, TableOptions

Tables = dict[TableSpec, Vectors]  # those that are open already


@dataclass(frozen=True)
class Step:
    feature: Feature
    table: Vectors | None
    is_written: bool
    is_read_later: bool = False


def plan_steps(
    specs: tuple[FeatureSpec, ...], rows: Rows, nodes_file: TableFile | None, tables: Tables
) -> list[Step]:
    """`nodes_file` is the input as a table. A feature that nothing needs is checked, and left out."""
    scope, steps = Scope(rows), []
    for spec in specs:
        with prefixed(spec.where):
            table = _vectors(spec.table, tables) if spec.table and spec.table.path is not None else None
            feature = _feature(spec, scope, table, nodes_file)
            is_alone = spec is specs[-1] and not any(other.write for other in specs[:-1])
            if feature.own_rows and not is_alone:
                raise UsageError(
                    "its rows are not the input's, so it must come last, and no other may be written."
                )
            for result in feature.results:
                if (name := result.column.name) in scope.computed:
                    raise UsageError(
                        f"there would be 2 columns named {name!r}. Ask for each once, or use --name."
                    )
                scope.computed[name] = result.as_input
        steps.append(Step(feature, table, spec.write))
    needed: list[Step] = []
    wanted: set[str] = set()
    for step in reversed(steps):
        is_read = any(result.column.name in wanted for result in step.feature.results)
        if step.is_written or is_read:
            needed.insert(0, replace(step, is_read_later=is_read))
            wanted.update(column.name for column in step.feature.reads if column.is_computed)
    return needed


def open_nodes(spec: FeatureSpec, file: TableFile) -> OpenTable:
    assert spec.table
    options, taken = spec.options, []
    if (
        isinstance(options, GraphGradOptions)
        and options.grad
        and not (options.grad_file or options.is_bipartite)
    ):
        taken = match(options.grad, file.columns, "--grad", file.name)
    return open_table(file, spec.table.options, FOR_GRAPH, taken)


def _vectors(spec: TableSpec, tables: Tables) -> Vectors:
    assert spec.path is not None
    if spec not in tables:
        file = open_file(spec.path, "--table", spec.options)
        if spec.graph:
            tables[spec] = PropagatedVectors(file, spec.options, spec.graph)
        else:
            tables[spec] = Vectors(open_table(file, spec.options))
    return tables[spec]


def _feature(spec: FeatureSpec, scope: Scope, table: Vectors | None, nodes_file: TableFile | None) -> Feature:
    options = spec.options
    if isinstance(options, PoolOptions):
        return Pool(options, scope, table)
    if isinstance(options, ArithOptions):
        return Arith(options, scope)
    if isinstance(options, EmbedOptions) and table:
        return Embed(options, scope, table)
    if isinstance(options, EmbedGradOptions) and table:
        return EmbedGrad(options, scope, table.header)
    assert nodes_file and spec.table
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


def _grad(options: GraphGradOptions, sources: Sources, nodes_file: TableFile) -> OpenTable:
    """A file of its own is matched to the receivers by key, where it has one, and else by position."""
    path, key = options.grad_file or options.receivers, options.grad_key
    file = nodes_file if path is None else open_file(path, "--grad-file")
    if key is None and options.grad_file and sources.receivers.key_name in file.columns:
        key = sources.receivers.key_name
    table = TableOptions(key=NO_KEY, vector=(options.grad,) if options.grad else ())
    grad = open_table(file, table, FOR_GRAPH, flag="--grad")
    if key is None:
        keys = keys_beside(file, grad.length, grad.vectors) if options.grad_file else []
        doubt = (
            f"{file.name} was matched to the receivers by position. If its ids are in {listed(keys)}, pass "
            f"--grad-key. If not, --grad-key {NO_KEY} silences this."
        )
        return replace(grad, warnings=[doubt] if keys else [])
    choose_key(file, key, grad.length, (), "--grad-key")
    grad = open_table(file, replace(table, key=key), FOR_GRAPH, flag="--grad")
    if grad.key_type is not None:
        sources.receivers.check_ids(f"{file.name}, column {key!r}", grad.key_type)
    return grad
