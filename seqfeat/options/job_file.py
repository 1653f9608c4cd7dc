"""Reads a job file's keys, and changes them as `--set` says."""

import copy
import glob
import json
import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from seqfeat.errors import UsageError, suggestion
from seqfeat.options.declare import Typed, declared, from_toml
from seqfeat.options.graph import GraphGradOptions
from seqfeat.options.job import JobSpec, Some, could_be_file
from seqfeat.options.run import RunOptions
from seqfeat.options.time import TimeOptions

_PATH_KEYS = {"path", "table"} | {
    name
    for kind in (RunOptions, GraphGradOptions, TimeOptions)
    for name, each in declared(kind).items()
    if each.is_path
}
_USE_SLASHES = "Write paths with / between folders: in TOML, \\ begins an escape."


def read_job_file(path: Path) -> dict[str, Any]:
    """Its paths are made absolute, so that the job means the same wherever it is sent."""
    try:
        text = _decoded(path.read_bytes())
        keys = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"cannot read the job file {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not a job file, which is TOML text in UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid TOML: {error}.{_hint(text)}") from error
    tables, features = keys.get("tables"), keys.get("features")
    sections = [keys, *(features if isinstance(features, list) else [])]
    for table in tables.values() if isinstance(tables, dict) else []:
        sections += [table, table.get("graph") if isinstance(table, dict) else None]
    folder = path.absolute().parent
    for section in filter(lambda section: isinstance(section, dict), sections):
        for key in _PATH_KEYS.intersection(section):
            if key != "table" or not _is_name(section[key], tables, folder):
                section[key] = _below(folder, section[key])
    return keys


def with_absolute_paths(job: JobSpec) -> JobSpec:
    """For a process in another folder."""

    def moved(options: Some) -> Some:
        paths = (name for name, each in declared(type(options)).items() if each.is_path)
        return replace(options, **{name: _below(Path.cwd(), getattr(options, name)) for name in paths})

    features = []
    for feature in job.features:
        table = feature.table and replace(
            feature.table,
            path=_below(Path.cwd(), feature.table.path),
            graph=feature.table.graph and moved(feature.table.graph),
        )
        features.append(replace(feature, options=moved(feature.options), table=table))
    return JobSpec(moved(job.run), tuple(features))


def _decoded(data: bytes) -> str:
    """Notepad and PowerShell also save UTF-16 and Windows-1252."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        if not data.decode(errors="ignore").isascii() or b"\0" in data:
            raise
        text = data.decode("cp1252")
    return re.sub(r"\r+\n?", "\n", text)


def _hint(text: str) -> str:
    if re.search("[\u201c\u201d\u2018\u2019\u201e\xa0]", text):
        return " It has curly quotes or no-break spaces, as a word processor leaves them."
    return f" {_USE_SLASHES}" if re.search(r'= *".*\\', text) else ""


def _is_name(table: object, tables: object, folder: Path) -> bool:
    """Whether a feature's `table` means a section, though it may be misspelt, and not a file."""
    if not isinstance(table, str) or not isinstance(tables, dict):
        return False
    return table in tables or not could_be_file(table, str(folder))


def _below(folder: Path, value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_below(folder, each) for each in value]
    if isinstance(value, str) and re.search(r"[\0-\x1f]", value):
        raise UsageError(f"the path {value!r} holds a control character. {_USE_SLASHES}")
    if not isinstance(value, str) or value in ("", "-") or "://" in value or Path(value).is_absolute():
        return value
    is_glob = glob.has_magic(value) and not (folder / value).exists()
    return f"{glob.escape(str(folder)) if is_glob else folder}/{value}"  # a Path would lose a last '/'


def with_changes(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """In `changes`' dotted keys a feature goes by its name, or its number from 0. None removes a key."""
    changed = copy.deepcopy(dict(keys))
    for dotted, value in changes.items():
        *parents, last = dotted.split(".")
        section: Any = changed
        for depth, name in enumerate(parents):
            if isinstance(section, list):
                section = _feature(section, name, dotted)
            elif isinstance(section, dict) and (name in section or name == "graph"):
                section = section.setdefault(name, {})
            else:
                known = suggestion(name, section) if isinstance(section, dict) else ""
                raise UsageError(f"--set {dotted}: the job has no {'.'.join(parents[: depth + 1])}. {known}")
        if not isinstance(section, dict):
            raise UsageError(f"--set {dotted} names no key. A feature's is written features.NAME.KEY.")
        if isinstance(value, Typed) and value.startswith("{"):
            value = from_toml(value)
        if value is None or (isinstance(value, Typed) and not value):
            if last not in section:
                raise UsageError(f"--set {dotted}: the job has no such key to remove.")
            del section[last]
        else:
            section[last] = value
    return changed


def _feature(features: list[Any], name: str, dotted: str) -> Any:
    by_name = {str(number): feature for number, feature in enumerate(features)}
    named = [feature for feature in features if isinstance(feature, dict) and "name" in feature]
    if sum(feature["name"] == name for feature in named) > 1:
        raise UsageError(f"--set {dotted}: several features are named {name!r}. Give its number.")
    by_name |= {str(feature["name"]): feature for feature in named}
    if name not in by_name:
        raise UsageError(f"--set {dotted}: the job has no feature {name!r}. {suggestion(name, by_name)}")
    return by_name[name]
