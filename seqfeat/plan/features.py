"""Makes each feature of a job, checked against the input, the tables and the features before it."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from seqfeat.errors import UsageError, prefixed
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.open import open_dataset
from seqfeat.inputs.tables.open import open_file, open_table
from seqfeat.inputs.tables.source import TableSource
from seqfeat.ops.arith import Arith
from seqfeat.ops.embed import Embed
from seqfeat.ops.embed_grad import EmbedGrad
from seqfeat.ops.feature import Feature
from seqfeat.ops.lookup import SharedTable
from seqfeat.ops.pool import Pool
from seqfeat.ops.scope import Scope
from seqfeat.options.arith import ArithOptions
from seqfeat.options.embed import EmbedGradOptions, EmbedOptions
from seqfeat.options.job import FeatureSpec, TableSpec
from seqfeat.options.pool import PoolOptions
from seqfeat.options.where import conditions

if TYPE_CHECKING:
    from seqfeat.ops.history.events import Events


class ResourceCache:
    """The tables and events that are open already."""

    def __init__(self) -> None:
        self.tables: dict[TableSpec, SharedTable] = {}
        self.events: dict[Hashable, Events] = {}
        self.is_offloaded = False  # whether they proved too large for the GPU


@dataclass(frozen=True)
class PlannedFeature:
    feature: Feature
    table: SharedTable | None
    is_written: bool
    is_read_later: bool = False


def plan_steps(
    specs: tuple[FeatureSpec, ...], rows: Dataset, nodes_file: TableSource | None, opened: ResourceCache
) -> list[PlannedFeature]:
    """`nodes_file` is the input as a table. A feature that nothing needs is checked, and left out."""
    scope, steps = Scope(rows), []
    for spec in specs:
        with prefixed(spec.where):
            events = _events(spec.options, opened) if isinstance(spec.options, PoolOptions) else None
            table = None
            if spec.table and spec.table.path is not None:
                with_ids = events.rows if events else rows
                table = _vectors(
                    _ids_last(spec.table, getattr(spec.options, "column", ()), with_ids), opened.tables
                )
            feature = _feature(spec, scope, table, events, nodes_file)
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
        steps.append(PlannedFeature(feature, table, spec.write))
    needed: list[PlannedFeature] = []
    wanted: set[str] = set()
    for step in reversed(steps):
        is_read = any(result.column.name in wanted for result in step.feature.results)
        if step.is_written or is_read:
            needed.insert(0, replace(step, is_read_later=is_read))
            wanted.update(column.name for column in step.feature.reads if column.is_computed)
    return needed


def _events(options: PoolOptions, opened: ResourceCache) -> "Events | None":
    if not options.events:
        return None
    from seqfeat.ops.history.events import Events

    if (key := (options.events, options.event_where, options.event_header)) not in opened.events:
        text = TextOptions("events", options.event_header, "--event-header")
        rows = open_dataset(options.events, text, conditions(options.event_where, "--event-where"))
        opened.events[key] = Events(rows.counted())
    return opened.events[key]


def _ids_last(spec: TableSpec, columns: str | tuple[str, ...], rows: Dataset) -> TableSpec:
    """Of a compound key, ids stand for the part that is named as their column, or that the rows lack."""
    keys = spec.options.key
    named = [key for key in keys if key in ([columns] if isinstance(columns, str) else columns)]
    for found in (named, [key for key in keys if key not in rows.names]):
        if len(found) == 1 and len(keys) > 1:
            ordered = (*(key for key in keys if key != found[0]), found[0])
            return replace(spec, options=replace(spec.options, key=ordered))
    return spec


def _vectors(spec: TableSpec, tables: dict[TableSpec, SharedTable]) -> SharedTable:
    assert spec.path is not None
    if spec not in tables:
        file = open_file(spec.path, "--table", spec.options)
        if spec.graph:
            from seqfeat.ops.graph.table import PropagatedTable

            tables[spec] = PropagatedTable(file, spec.options, spec.graph)
        else:
            tables[spec] = SharedTable(open_table(file, spec.options))
    return tables[spec]


def pool_feature(
    options: PoolOptions, scope: Scope, table: SharedTable | None, events: "Events | None"
) -> Feature:
    if options.is_plain:
        return Pool(options, scope, table)
    from seqfeat.ops.history.feature import HistoryPool

    return HistoryPool(options, scope, table, events)


def _feature(
    spec: FeatureSpec,
    scope: Scope,
    table: SharedTable | None,
    events: "Events | None",
    nodes_file: TableSource | None,
) -> Feature:
    options = spec.options
    if isinstance(options, PoolOptions):
        return pool_feature(options, scope, table, events)
    if isinstance(options, ArithOptions):
        return Arith(options, scope)
    if isinstance(options, EmbedOptions) and table:
        return Embed(options, scope, table)
    if isinstance(options, EmbedGradOptions) and table:
        return EmbedGrad(options, scope, table.header)
    from seqfeat.plan.graphs import graph_feature

    assert nodes_file
    return graph_feature(spec, scope, nodes_file)
