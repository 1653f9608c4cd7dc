"""A whole job as it was asked for, made from a job file's keys. Commands give their flags as such keys."""

import os
from collections.abc import Collection, Mapping
from dataclasses import MISSING, dataclass, replace
from typing import Any, TypeVar

from seqfeat.errors import UsageError, prefixed, suggestion
from seqfeat.options.arith import ArithOptions
from seqfeat.options.declare import Options, declared, option, required
from seqfeat.options.embed import EmbedGradOptions, EmbedOptions
from seqfeat.options.feature import FeatureOptions
from seqfeat.options.graph import GraphGradOptions, GraphOptions
from seqfeat.options.pool import PoolOptions
from seqfeat.options.run import RunOptions
from seqfeat.options.table import TableOptions

FORMAT_VERSION = 1
OPERATIONS: dict[str, type[FeatureOptions]] = {
    kind.op: kind
    for kind in (PoolOptions, EmbedOptions, ArithOptions, GraphOptions, EmbedGradOptions, GraphGradOptions)
}
_NOT_FOR_TABLES = ("name", "count", "last_hop")  # a table's graph gives one vector: the last hop's

JobDict = Mapping[str, Any]
Some = TypeVar("Some", bound=Options)


@dataclass(frozen=True, kw_only=True)
class FeatureRole(Options):
    table: str | None = option(
        "The vectors that ids stand for: .npy, .npz, safetensors, Parquet, word2vec, GloVe or CSV.",
        "PATH",
        is_path=True,
    )
    write: bool = option("Whether the results go to the output, or only to later features.", default=True)


@dataclass(frozen=True, kw_only=True)
class _TablePath(Options):
    path: str = required("The table's file.", is_path=True, flag="path")


@dataclass(frozen=True)
class TableSpec:
    path: str | None  # None where the table is the job's input
    options: TableOptions
    graph: GraphOptions | None = None


@dataclass(frozen=True)
class FeatureSpec:
    options: FeatureOptions
    table: TableSpec | None = None
    write: bool = True
    where: str | None = None  # its place in the job file, for errors


@dataclass(frozen=True)
class JobSpec:
    run: RunOptions
    features: tuple[FeatureSpec, ...]


def parse_job(keys: JobDict, file: str | None = None) -> JobSpec:
    if not isinstance(keys, Mapping):
        raise UsageError("a job's keys are a dict. A job file is read with Job.from_file(path).")
    with prefixed(file):
        if (version := keys.get("version", FORMAT_VERSION)) != FORMAT_VERSION or isinstance(version, bool):
            raise UsageError(f"this seqfeat reads job files of version {FORMAT_VERSION}, not {version!r}.")
        _refuse_unknown(keys, ["version", "tables", "features", "dtype", *declared(RunOptions)])
        run = _take(RunOptions, keys)
        sections, features = _section(keys.get("tables", {}), "tables"), keys.get("features")
        if not isinstance(features, list | tuple) or not features:
            raise UsageError("a job needs at least one [[features]] section.")
    tables = {}
    for name, section in sections.items():
        with prefixed(_place(file, f"tables.{name}")):
            tables[name] = _parse_table(_section(section, "a table"))
    parsed = []
    for number, feature in enumerate(features):
        where = _place(file, f"features.{number}") if file or len(features) > 1 else None
        with prefixed(where):
            spec = _parse_feature(_section(feature, "a feature"), tables, keys.get("dtype"))
        parsed.append(replace(spec, where=where))
    if not any(feature.write for feature in parsed):
        raise UsageError(f"{file or 'the job'} writes nothing: every feature has write = false.")
    return JobSpec(run, tuple(parsed))


def _parse_table(keys: JobDict) -> TableSpec:
    _refuse_unknown(keys, ["path", "graph", *declared(TableOptions)])
    graph = None
    if "graph" in keys:
        section = _section(keys["graph"], "graph")
        _refuse_unknown(section, [name for name in declared(GraphOptions) if name not in _NOT_FOR_TABLES])
        graph = _take(GraphOptions, {**section, "last_hop": True})
        if len(graph.reduce) > 1:
            raise UsageError("a table's graph takes one reducer. Give each its own table.")
    return TableSpec(_take(_TablePath, keys).path, _take(TableOptions, keys), graph)


def _parse_feature(keys: JobDict, tables: Mapping[str, TableSpec], dtype: object) -> FeatureSpec:
    op = keys.get("op")
    if not isinstance(op, str) or op.replace("_", "-") not in OPERATIONS:
        fault = "the key 'op' is missing" if op is None else f"op {op!r} is no operation"
        remedy = "In arith, that key is 'operation'." if op in ("add", "sub", "mul") else ""
        raise UsageError(f"{fault}. {remedy or suggestion(str(op), OPERATIONS)}")
    kind = OPERATIONS[op.replace("_", "-")]
    table_keys = {"none": [], "input": [*declared(TableOptions)]}.get(kind.table_use)
    if table_keys is None:
        table_keys = ["table", *declared(TableOptions)]
    _refuse_unknown(keys, ["op", "write", *declared(kind), *table_keys])
    role = _take(FeatureRole, keys)
    # What only feeds other features is not rounded to the job's type.
    options = _take(kind, {"dtype": dtype, **keys} if role.write else keys)
    if isinstance(options, PoolOptions):
        options.check_table(is_given=role.table is not None)
    return FeatureSpec(options, _table_of(kind, role.table, keys, tables), role.write)


def _table_of(
    kind: type[FeatureOptions], name: str | None, keys: JobDict, tables: Mapping[str, TableSpec]
) -> TableSpec | None:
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
    """Whether a feature's `table` that names no section is a path, and not a misspelt name."""
    return bool(set(table) & set("./*")) or os.path.exists(os.path.join(folder, table))  # noqa: PTH110, PTH118


def _take(kind: type[Some], keys: JobDict) -> Some:
    for name, each in declared(kind).items():
        if each.default is MISSING and name not in keys:
            raise UsageError(f"the key {name!r} is missing.")
    return kind(**{name: keys[name] for name in declared(kind) if name in keys})


def _refuse_unknown(keys: JobDict, known: Collection[str]) -> None:
    for key in keys:
        if key not in known:
            is_misplaced = key in declared(RunOptions)
            remedy = "It belongs at the top, before any section." if is_misplaced else suggestion(key, known)
            raise UsageError(f"unknown key {key!r}. {remedy}")


def _section(value: object, what: str) -> JobDict:
    if not isinstance(value, Mapping):
        raise UsageError(f"{what} must be a section of keys, not {value!r}.")
    return value


def _place(file: str | None, section: str) -> str:
    return f"{file}, {section}" if file else section
