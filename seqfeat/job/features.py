"""Makes each feature of a job, checked against the input, the tables and the features before it."""

from dataclasses import dataclass, replace

from seqfeat.errors import UsageError, prefixed
from seqfeat.io.rows import Rows
from seqfeat.io.tables import TableFile, open_file, open_table
from seqfeat.ops.arith import Arith
from seqfeat.ops.columns import Scope
from seqfeat.ops.embed import Embed
from seqfeat.ops.embed_grad import EmbedGrad
from seqfeat.ops.feature import Feature
from seqfeat.ops.lookup import Vectors
from seqfeat.ops.pool import Pool
from seqfeat.options.arith import ArithOptions
from seqfeat.options.embed import EmbedGradOptions, EmbedOptions
from seqfeat.options.job import FeatureSpec, TableSpec
from seqfeat.options.pool import PoolOptions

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


def _vectors(spec: TableSpec, tables: Tables) -> Vectors:
    assert spec.path is not None
    if spec not in tables:
        file = open_file(spec.path, "--table", spec.options)
        if spec.graph:
            from seqfeat.ops.graph.table import PropagatedVectors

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
    from seqfeat.job.graphs import graph_feature

    assert nodes_file
    return graph_feature(spec, scope, nodes_file)
