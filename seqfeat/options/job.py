"""This module parses a job's keys into a `JobSpec`. The commands pass their flags as such keys too."""

import os
from collections.abc import Collection, Mapping
from dataclasses import MISSING, replace
from typing import Any, TypeVar

from seqfeat import TYPE_CHECKING
from seqfeat.errors import UsageError, prefixed, suggestion
from seqfeat.frozen import Frozen
from seqfeat.options.arith import ARITH_OPERATIONS
from seqfeat.options.declare import InMemory, Options, declared, option, required
from seqfeat.options.feature import FeatureOptions
from seqfeat.options.operations import OPERATIONS
from seqfeat.options.run import RunOptions
from seqfeat.options.table import TableOptions
from seqfeat.options.time import TimeOptions

if TYPE_CHECKING:
    from seqfeat.options.graph import GraphOptions

FORMAT_VERSION = 1
# A table's graph has one result: its last hop, or its combined hops.
_NOT_FOR_TABLES = ("name", "count", "last_hop", "include_input", "sender_output")
_LOG_KEYS = ["by", "time", "time_unit", "time_format", "gap", "align", "window_from"]
_LOG_KEYS += [name for name in declared(TimeOptions) if name.startswith("event_")]

JobDict = Mapping[str, Any]
Some = TypeVar("Some", bound=Options)


class FeatureRole(Options):
    """These keys connect a feature to the job: they name its table, and say whether it is written."""

    table: str | None = option(
        "The vectors that ids stand for: .npy, .npz, safetensors, Parquet, word2vec, GloVe or CSV.",
        "PATH",
        is_path=True,
        takes_frames=True,
    )
    write: bool = option("Whether the results go to the output, or only to later features.", default=True)


class _TablePath(Options):
    """This is the key that names the file of a `[tables.NAME]` section."""

    path: str = required("The table's file.", is_path=True, takes_frames=True, flag="path")


class TableSpec(Frozen):
    """A `TableSpec` says how to read a table, and over which graphs to propagate it first, in turn."""

    path: str | None  # None where the table is the job's input
    options: TableOptions
    graphs: "tuple[GraphOptions, ...]" = ()

    @property
    def is_addressed_by_nodes(self) -> bool:
        """Return whether the ids that are looked up are the nodes' own, and not hashed or the receivers'."""
        return not (self.options.hash or any(graph.is_bipartite for graph in self.graphs))

    def __setstate__(self, state: dict[str, Any]) -> None:
        graph = state.pop("graph", None)  # which is all that a `Job` pickled by 0.4.0 has
        self.__dict__.update({"graphs": (graph,) if graph else (), **state})


class FeatureSpec(Frozen):
    """A `FeatureSpec` is one feature of a job, with its options checked and its table resolved."""

    options: FeatureOptions
    table: TableSpec | None = None
    write: bool = True
    where: str | None = None  # its place in the job file, for errors


class JobSpec(Frozen):
    """A `JobSpec` is a whole job whose options are checked, but whose files are not opened yet."""

    run: RunOptions
    features: tuple[FeatureSpec, ...]

    @property
    def in_memory(self) -> list[InMemory]:
        """Return the data frames and `Table`s that the job has in place of files."""
        tables = [each.table for each in self.features if each.table]
        holders = [
            self.run,
            *(each.options for each in self.features),
            *(graph for each in tables for graph in each.graphs),
        ]
        values = [each.path for each in tables] + [
            getattr(each, name) for each in holders for name in declared(type(each))
        ]
        flat = (each for value in values for each in (value if isinstance(value, tuple) else [value]))
        return [each for each in flat if isinstance(each, InMemory)]

    @property
    def side_outputs(self) -> list[str]:
        """Return the keys by which features ask for a second output."""
        names = ("edge_grad", "sender_output")
        return [
            name for each in self.features for name in names if getattr(each.options, name, None) is not None
        ]


def parse_job(keys: JobDict, file: str | None = None) -> JobSpec:
    """Check the keys of a job and return its spec. `file` names the job file in errors."""
    if not isinstance(keys, Mapping):
        raise UsageError("a job's keys are a dict. A job file is read with Job.from_file(path).")
    with prefixed(file):
        if (version := keys.get("version", FORMAT_VERSION)) != FORMAT_VERSION or isinstance(version, bool):
            raise UsageError(f"this seqfeat reads job files of version {FORMAT_VERSION}, not {version!r}.")
        _refuse_unknown(keys, ["version", "tables", "events", "features", "dtype", *declared(RunOptions)])
        run = _make_options(RunOptions, keys)
        sections, features = _section(keys.get("tables", {}), "tables"), keys.get("features")
        if not isinstance(features, list | tuple) or not features:
            raise UsageError("a job needs at least one [[features]] section.")
    tables, in_file = {}, f"{file}, " if file else ""
    for name, section in sections.items():
        with prefixed(f"{in_file}tables.{name}"):
            tables[name] = _parse_table(
                {"path": section} if isinstance(section, InMemory) else _section(section, "a table")
            )
    logs = {}
    with prefixed(file):
        log_sections = _section(keys.get("events", {}), "events")
    for name, section in log_sections.items():
        with prefixed(f"{in_file}events.{name}"):
            logs[name] = _parse_log(_section(section, "a log"))
    parsed = []
    for number, feature in enumerate(features):
        where = f"{in_file}features.{number}" if file or len(features) > 1 else None
        with prefixed(where):
            spec = _parse_feature(_with_log(_section(feature, "a feature"), logs), tables, keys.get("dtype"))
        parsed.append(replace(spec, where=where))
    if not any(feature.write for feature in parsed):
        raise UsageError(f"{file or 'the job'} writes nothing: every feature has write = false.")
    return JobSpec(run, tuple(parsed))


def _parse_table(keys: JobDict) -> TableSpec:
    """Parse one `[tables.NAME]` section."""
    _refuse_unknown(keys, ["path", "graph", *declared(TableOptions)])
    sections, graphs = keys.get("graph", []), []
    is_list = isinstance(sections, list | tuple)
    for number, section in enumerate(sections if is_list else [sections]):
        with prefixed(f"graph.{number}" if is_list else None):
            graphs.append(_parse_graph(_section(section, "graph")))
    return TableSpec(_make_options(_TablePath, keys).path, _make_options(TableOptions, keys), tuple(graphs))


def _parse_graph(keys: JobDict) -> "GraphOptions":
    """Parse one section of a table's `graph`."""
    from seqfeat.options.graph import GraphOptions  # here, as it would slow the start of every job

    _refuse_unknown(keys, [name for name in declared(GraphOptions) if name not in _NOT_FOR_TABLES])
    graph = _make_options(GraphOptions, {**keys, "last_hop": not keys.get("combine")})
    if len(graph.reduce) > 1:
        raise UsageError("a table's graph takes one reducer. Declare a separate table for each reducer.")
    return graph


def _parse_log(keys: JobDict) -> JobDict:
    """Check one `[events.NAME]` section, and return it as the keys of a feature."""
    _refuse_unknown(keys, ["path", *_LOG_KEYS])
    if "path" not in keys:
        raise UsageError("the key 'path' is missing.")
    own = {"events" if key == "path" else key: value for key, value in keys.items()}
    return {key: declared(TimeOptions)[key].checked(value) for key, value in own.items()}


def _with_log(keys: JobDict, logs: Mapping[str, JobDict]) -> JobDict:
    """Return a feature's keys with those of the log that it names. Its own replace the log's."""
    name = keys.get("events")
    if not (isinstance(name, str) and logs) or (name not in logs and could_be_file(name)):
        return keys
    if name not in logs:
        raise UsageError(f"there are no events {name!r}. {suggestion(name, logs)}")
    log = dict(logs[name])
    if "by" in keys:  # a log has many keys, and this feature takes another
        log.pop("event_by", None)
    if "time" in keys and "time" in log:  # but one time, whatever the rows call theirs
        log.setdefault("event_time", log["time"])
    return {**log, **keys, "events": log["events"]}


def _parse_feature(keys: JobDict, tables: Mapping[str, TableSpec], dtype: object) -> FeatureSpec:
    """Parse one `[[features]]` section. `dtype` is the job's default type for results."""
    op = keys.get("op")
    if not isinstance(op, str) or op.replace("_", "-") not in OPERATIONS:
        fault = "the key 'op' is missing" if op is None else f"op {op!r} is no operation"
        remedy = f"Write op = 'arith' and operation = {op!r}." if op in ARITH_OPERATIONS else ""
        raise UsageError(f"{fault}. {remedy or suggestion(str(op), OPERATIONS)}")
    kind = OPERATIONS[op.replace("_", "-")].options_class
    known = ["op", "write", *declared(kind)]
    known += ["table"] if kind.table_use in ("optional", "required") else []
    known += declared(TableOptions) if kind.table_use != "none" else []
    _refuse_unknown(keys, known)
    role = _make_options(FeatureRole, keys)
    # What only feeds other features is not rounded to the job's type.
    options = _make_options(kind, {"dtype": dtype, **keys} if role.write else keys)
    options.check_table(is_given=role.table is not None)
    table = _table_of(kind, role.table, keys, tables)
    if table and table.options.quantized and (table.graphs or kind.table_use == "input"):
        raise UsageError("a graph cannot propagate a --quantized table. Give it the vectors as floats.")
    if table and table.options.hash and kind.table_use == "input":
        raise UsageError(
            "--hash is for looking ids up. A graph's edges name its nodes by key or by row number."
        )
    if table and table.options.table_time is not None:
        if not (isinstance(options, TimeOptions) and options.has_times):
            raise UsageError(
                "--table-time needs each row's time, in pool or history with --events or --times."
            )
        if table.graphs:
            raise UsageError("a table with versions cannot be propagated over a graph.")
    return FeatureSpec(options, table, role.write)


def _table_of(
    kind: type[FeatureOptions], name: str | None, keys: JobDict, tables: Mapping[str, TableSpec]
) -> TableSpec | None:
    """Return a feature's table: a section, a file, or the input. Its own table keys replace a section's."""
    own = {key: keys[key] for key in declared(TableOptions) if key in keys}
    if name is not None and name in tables:
        return replace(tables[name], options=replace(tables[name].options, **own))
    if name is not None and tables and not could_be_file(name):
        raise UsageError(f"there is no table {name!r}. {suggestion(name, tables)}")
    if name is not None or kind.table_use == "input":
        return TableSpec(name, TableOptions(**own))
    if kind.table_use == "required" or own:
        raise UsageError(f"{declared(TableOptions)[next(iter(own))].flag if own else kind.op} needs --table.")
    return None


def could_be_file(table: str, folder: str = "") -> bool:
    """Return True if a `table` that names no section looks like a path, and not like a misspelt name."""
    if isinstance(table, InMemory):
        return True
    return bool(set(table) & set("./*")) or os.path.exists(os.path.join(folder, table))  # noqa: PTH110, PTH118


def _make_options(kind: type[Some], keys: JobDict) -> Some:
    """Make an options object from those of `keys` that its class declares."""
    for name, each in declared(kind).items():
        if each.default is MISSING and name not in keys:
            raise UsageError(f"the key {name!r} is missing.")
    return kind(**{name: keys[name] for name in declared(kind) if name in keys})


def _refuse_unknown(keys: JobDict, known: Collection[str]) -> None:
    """Raise if a key is not among `known`, with a hint at what was meant."""
    for key in keys:
        if key not in known:
            remedy = suggestion(key, known)
            if key in declared(RunOptions):
                remedy = "It belongs at the top, before any section."
                if own := [
                    name for name in known if name.endswith(f"_{key}") or (name, key) == ("path", "input")
                ]:
                    remedy = f"At the top it is for the input. Here, write {' or '.join(own)}."
            raise UsageError(f"unknown key {key!r}. {remedy}")


def _section(value: object, what: str) -> JobDict:
    """Return `value`, or raise if it is not a section of keys."""
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be a section of keys, not {value!r}.")
    return value
