"""These functions read a job file's keys, resolve its paths, and apply the changes of `--set`."""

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
from seqfeat.options.declare import InMemory, Typed, declared, from_toml
from seqfeat.options.job import JobSpec, Some, could_be_file
from seqfeat.options.operations import OPERATIONS
from seqfeat.options.run import RunOptions

_USE_SLASHES = "Write paths with / between folders: in TOML, \\ begins an escape."


def read_job_file(path: Path) -> dict[str, Any]:
    """Return a job file's keys. Its paths are made absolute, so that the job means the same anywhere."""
    try:
        text = _decode(path.read_bytes())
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
        graphs = table.get("graph") if isinstance(table, dict) else None
        sections += [table, *(graphs if isinstance(graphs, list) else [graphs])]
    logs = keys.get("events")
    sections += logs.values() if isinstance(logs, dict) else []
    classes: list[type] = [RunOptions, *(operation.options_class for operation in OPERATIONS.values())]
    path_keys, folder = {"path", "table"}.union(*map(_path_options, classes)), path.absolute().parent
    for section in filter(lambda section: isinstance(section, dict), sections):
        for key in path_keys.intersection(section):
            if not _is_section(section[key], {"table": tables, "events": logs}.get(key), folder):
                section[key] = _resolve(folder, section[key])
    return keys


def with_absolute_paths(job: JobSpec) -> JobSpec:
    """Return the job with absolute paths, for a process that runs in another folder."""

    def resolved(options: Some) -> Some:
        paths = _path_options(type(options))
        return replace(options, **{name: _resolve(Path.cwd(), getattr(options, name)) for name in paths})

    features = []
    for feature in job.features:
        table = feature.table and replace(
            feature.table,
            path=_resolve(Path.cwd(), feature.table.path),
            graphs=tuple(map(resolved, feature.table.graphs)),
        )
        features.append(replace(feature, options=resolved(feature.options), table=table))
    return JobSpec(resolved(job.run), tuple(features))


def _path_options(options: type) -> list[str]:
    return [name for name, each in declared(options).items() if each.is_path]


def _decode(data: bytes) -> str:
    """Decode a job file as UTF-8, or as the UTF-16 or Windows-1252 that Notepad and PowerShell save."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        if not data.decode(errors="ignore").isascii() or b"\0" in data:
            raise
        text = data.decode("cp1252")
    return re.sub(r"\r+\n?", "\n", text)


def _hint(text: str) -> str:
    """Return the likely cause of a TOML syntax error in `text`, or nothing."""
    if re.search("[\u201c\u201d\u2018\u2019\u201e\xa0]", text):
        return " It has curly quotes or no-break spaces, as a word processor leaves them."
    return f" {_USE_SLASHES}" if re.search(r'= *".*\\', text) else ""


def _is_section(name: object, sections: object, folder: Path) -> bool:
    """Return True if a feature's `table` or `events` names a section, perhaps misspelt, and not a file."""
    if not isinstance(name, str) or not isinstance(sections, dict):
        return False
    return name in sections or not could_be_file(name, str(folder))


def _resolve(folder: Path, value: Any) -> Any:
    """Resolve a path, or each of a list, against `folder`. Other values are returned unchanged."""
    if isinstance(value, list | tuple):
        return [_resolve(folder, each) for each in value]
    if isinstance(value, str) and re.search(r"[\0-\x1f]", value):
        raise UsageError(f"the path {value!r} holds a control character. {_USE_SLASHES}")
    if (
        not isinstance(value, str)
        or isinstance(value, InMemory)
        or value in ("", "-")
        or "://" in value
        or Path(value).is_absolute()
    ):
        return value
    is_glob = glob.has_magic(value) and not (folder / value).exists()
    return f"{glob.escape(str(folder)) if is_glob else folder}/{value}"  # a Path would drop a trailing '/'


def with_changes(keys: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `keys` with `changes` applied. A feature goes by its name or number, and None removes a key."""
    changed = copy.deepcopy(dict(keys))
    for dotted, value in changes.items():
        *parents, last = dotted.split(".")
        section: Any = changed
        for depth, name in enumerate(parents):
            if isinstance(section, list):
                section = _find_section(section, name, dotted, parents[depth - 1].removesuffix("s"))
            elif isinstance(section, dict) and (name in section or name == "graph"):
                section = section.setdefault(name, {})
            else:
                known = suggestion(name, section) if isinstance(section, dict) else ""
                raise UsageError(f"--set {dotted}: the job has no {'.'.join(parents[: depth + 1])}. {known}")
        if not isinstance(section, dict):
            form = (
                "a graph in a list, write graph.NUMBER"
                if "graph" in parents
                else "a feature's key, write features.NAME"
            )
            raise UsageError(f"--set {dotted} names no key. For {form}.KEY.")
        if isinstance(value, Typed) and value.startswith(("{", "[{")):
            value = from_toml(value)
        if value is None or (isinstance(value, Typed) and not value):
            if last not in section:
                raise UsageError(f"--set {dotted}: the job has no such key to remove.")
            del section[last]
        else:
            section[last] = value
    return changed


def _find_section(sections: list[Any], name: str, dotted: str, noun: str) -> Any:
    """Return the feature or graph that has `name` as its name, or as its number counted from 0."""
    by_name = {str(number): each for number, each in enumerate(sections)}
    named = [each for each in sections if isinstance(each, dict) and "name" in each]
    if sum(each["name"] == name for each in named) > 1:
        raise UsageError(f"--set {dotted}: several {noun}s are named {name!r}. Give its number.")
    by_name |= {str(each["name"]): each for each in named}
    if name not in by_name:
        raise UsageError(f"--set {dotted}: the job has no {noun} {name!r}. {suggestion(name, by_name)}")
    return by_name[name]
