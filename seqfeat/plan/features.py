"""This module builds a job's features, checking each against the input, its table and those before it."""

from collections.abc import Hashable
from dataclasses import replace
from typing import TYPE_CHECKING

from seqfeat.context import warn
from seqfeat.errors import UsageError, prefixed
from seqfeat.formats.text.options import TextOptions
from seqfeat.frozen import Frozen
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import FOR_GRAPH, open_file, open_for_lookup, open_table
from seqfeat.inputs.tables.source import TableSource
from seqfeat.ops.cvm import with_cvm_edits
from seqfeat.ops.feature import Feature
from seqfeat.ops.lookup import SharedTable
from seqfeat.ops.pool import Pool
from seqfeat.ops.scope import Scope
from seqfeat.options.declare import InMemory, declared
from seqfeat.options.job import FeatureSpec, TableSpec
from seqfeat.options.operations import OPERATIONS, import_object
from seqfeat.options.pool import PoolOptions
from seqfeat.options.table import TableOptions
from seqfeat.options.time import TimeOptions
from seqfeat.options.where import conditions

if TYPE_CHECKING:
    from seqfeat.ops.history.events import Events


class ResourceCache:
    """This class holds the tables and events that are open already, so that features and runs share them."""

    def __init__(self) -> None:
        self.tables: dict[TableSpec, SharedTable] = {}
        self.events: dict[Hashable, Events] = {}
        self.is_offloaded = False  # whether they proved too large for the GPU


class PlannedFeature(Frozen):
    """A `PlannedFeature` is a feature, its table, and where its results go."""

    feature: Feature
    table: SharedTable | None
    is_written: bool
    is_read_later: bool = False


def plan_features(
    specs: tuple[FeatureSpec, ...], dataset: Dataset, nodes_file: TableSource | None, cache: ResourceCache
) -> list[PlannedFeature]:
    """Build every feature, and return those that are needed. `nodes_file` is the input read as a table."""
    scope = Scope(dataset)
    planned: list[PlannedFeature] = []
    for number, spec in enumerate(specs):
        with prefixed(spec.where):
            each = _build(spec, scope, nodes_file, cache, planned)
            if spec.where:
                each.feature.counts.feature = spec.options.name or f"features.{number}"
            is_alone = spec is specs[-1] and not any(other.write for other in specs[:-1])
            if each.feature.own_dataset and not is_alone:
                raise UsageError(
                    f"this {spec.options.op} does not write one row for each input row. "
                    "Put it last and set write = false on the other features, or run it alone."
                )
            for result in each.feature.results:
                if (name := result.column.name) in scope.computed:
                    remedy = "Ask for each once, or use --name."
                    raise UsageError(f"there would be 2 columns named {name!r}. {remedy}")
                scope.computed[name] = result.as_input
        planned.append(each)
    needed: list[PlannedFeature] = []
    wanted: set[str] = set()
    for each in reversed(planned):
        is_read = not wanted.isdisjoint(each.feature.result_names)
        if each.is_written or is_read:
            needed.insert(0, replace(each, is_read_later=is_read))
            wanted.update(column.name for column in each.feature.reads if column.is_computed)
    return needed


def _build(
    spec: FeatureSpec,
    scope: Scope,
    nodes_file: TableSource | None,
    cache: ResourceCache,
    before: list[PlannedFeature],
) -> PlannedFeature:
    """Open the table and events of a feature, and call its operation's builder as `Operation` describes."""
    options, table = spec.options, None
    build = import_object(OPERATIONS[options.op].builder)
    if options.table_use == "none":
        feature = build(options, scope)
    elif options.table_use == "input":
        assert nodes_file and spec.table
        earlier = {result.column.name: result for each in before for result in each.feature.results}
        feature = build(options, spec.table.options, nodes_file, earlier)
    else:
        events = _open_events(options, cache) if isinstance(options, TimeOptions) else None
        if spec.table:
            columns, with_ids = getattr(options, "column", ()), (events or scope).dataset
            table = _open_shared_table(_put_id_key_last(spec.table, columns, with_ids), cache)
            table = with_cvm_edits(table, options) if isinstance(options, PoolOptions) else table
            if spec.table.graphs and isinstance(options, TimeOptions) and options.has_times:
                edges = " and ".join(graph.edges for graph in spec.table.graphs)
                warn(
                    f"{spec.table.path} is propagated over the same edges of {edges}, whatever a row's "
                    "time. If some of those edges came later than a row, it sees its future through them."
                )
        feature = build(options, scope, table, events) if events else build(options, scope, table)
    return PlannedFeature(feature, table, spec.write)


def build_pool(
    options: PoolOptions, scope: Scope, table: SharedTable | None, events: "Events | None" = None
) -> Feature:
    """Build a plain `pool`, or the kind that handles times, targets and the other reducers."""
    if options.is_plain:
        return Pool(options, scope, table)
    from seqfeat.ops.history.pooling import HistoryPool

    return HistoryPool(options, scope, table, events)


def _open_events(options: TimeOptions, cache: ResourceCache) -> "Events | None":
    """Return the events that the options name, if any, and open them unless they are open already."""
    if not options.events:
        return None
    from seqfeat.ops.history.events import Events

    text = TextOptions.given("events", options, "event_")
    if (key := (options.events, options.event_where, text)) not in cache.events:
        dataset = Dataset.open(options.events, text, conditions(options.event_where, "--event-where"))
        cache.events[key] = Events(dataset.counted())
    return cache.events[key]


def _put_id_key_last(spec: TableSpec, columns: str | tuple[str, ...], dataset: Dataset) -> TableSpec:
    """Move last the key that ids refer to: the one named like their column, or that the dataset lacks."""
    keys = spec.options.key
    named = [key for key in keys if key in ([columns] if isinstance(columns, str) else columns)]
    for found in (named, [key for key in keys if key not in dataset.names]):
        if len(found) == 1 and len(keys) > 1:
            ordered = (*(key for key in keys if key != found[0]), found[0])
            return replace(spec, options=replace(spec.options, key=ordered))
    return spec


def _open_shared_table(spec: TableSpec, cache: ResourceCache) -> SharedTable:
    """Return the table of `spec`, and open it unless it is open already."""
    assert spec.path is not None
    if spec not in cache.tables:
        table = _given_table(spec) or SharedTable(_open_table(spec))
        if spec.graphs:
            from seqfeat.ops.graph.propagated import PropagatedTable

            table = PropagatedTable(table.info, spec)
        elif (column := spec.options.table_time) is not None:
            from seqfeat.ops.history.versions import VersionedTable

            table = VersionedTable(table.info, table.info.dataset, column)
        cache.tables[spec] = table
    return cache.tables[spec]


def _open_table(spec: TableSpec) -> TableInfo:
    """Open a table's file: as the nodes of its first graph, or else for lookups."""
    assert spec.path is not None
    file, options = open_file(spec.path, "--table", spec.options), spec.options
    if not spec.graphs:
        return open_for_lookup(file, options, taken=list(filter(None, [options.table_time])))
    # The hash and the padding are for the ids that are looked up, which need not be the nodes' own.
    if not spec.is_addressed_by_nodes:
        options = replace(options, hash=None, padding_idx=None)
    return open_table(file, options, FOR_GRAPH)


def _given_table(spec: TableSpec) -> SharedTable | None:
    """Return the table of a `Table` that stands for the path, which knows how ids address it."""
    if not (isinstance(spec.path, InMemory) and hasattr(spec.path.value, "_for_lookup")):
        return None
    for name, option in declared(TableOptions).items():
        if name != "table_time" and getattr(spec.options, name) != option.default:
            raise UsageError(
                f"{spec.path} has its own keys and vectors. Give it {option.flag} when you make it."
            )
    table: SharedTable = spec.path.value._for_lookup
    if spec.graphs and (table.info.hash or table.info.quantized):
        raise UsageError(f"{spec.path} is hashed or quantised, so a graph cannot propagate it.")
    return table
