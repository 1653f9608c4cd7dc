"""This module finds the files that an INPUT names: a file, a folder or a glob."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from seqfeat.errors import UsageError
from seqfeat.storage.files import File, below, data_files, file_at, is_hidden, shown_name
from seqfeat.storage.remote import Remote

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_GLOB = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Part:
    """A part is one file of a dataset."""

    path: File
    relative: Path  # below the folder that holds all inputs and their partitions
    folder: File | None = None  # where it was found; None if the user named the file itself

    @property
    def partitions(self) -> dict[str, str | None]:
        """Return the values of Hive's `name=value` folders as text, so that `day=01` does not become 1."""
        pairs = (folder.split("=", 1) for folder in self.relative.parts[:-1] if "=" in folder)
        return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


ONLY_PART = Part(Path("-"), Path("part-0"))  # for rows that come from no file


def find_parts(inputs: Sequence[str]) -> list[Part]:
    """Return the parts of all inputs, in the inputs' order. Each input's files come in natural order."""
    found = [_expand(name) for name in inputs]
    root = Path(os.path.commonpath([_absolute(base) for base, _ in found]))
    # One partition, named on its own, is still that partition.
    while "=" in root.name:
        root = root.parent
    return [
        Part(file, Path(os.path.relpath(_absolute(file), root)), None if files == [file_at(name)] else base)
        for name, (base, files) in zip(inputs, found, strict=True)
        for file in files
    ]


def _absolute(file: File) -> Path:
    return Path("/", file.bucket, file.key) if isinstance(file, Remote) else Path(os.path.abspath(file))  # noqa: PTH100


def _expand(name: str) -> tuple[File, list[File]]:
    """Return the folder that the input `name` starts from, and its files."""
    path, name = file_at(name), shown_name(name)
    if name and path.is_dir():
        base, matches = path, [path]
    elif name and path.exists():
        return path.parent, [path]
    elif _GLOB.search(name):
        pattern = path.parts[len(list(takewhile(lambda each: not _GLOB.search(each), path.parts))) :]
        if len(pattern) > len(path.parents):
            raise UsageError(f"{name} has a glob in its bucket's name. Name each bucket.")
        base = path.parents[len(pattern) - 1]
        found: Iterator[File]
        if isinstance(base, Remote):
            found = _remote_matches(base, pattern)
        else:
            found = map(Path, glob.iglob(str(path) + "/" * name.endswith("/"), recursive=True))  # noqa: PTH207
        matches = [match for match in found if not any(map(is_hidden, below(match, base).parts))]
    else:
        raise UsageError(f"{name or repr(name)} does not exist.")
    files = {file for match in matches for file in (data_files(match) if match.is_dir() else [match])}
    if not files:
        raise UsageError(f"no file is found at {name}. Names that start with '_' or '.' are skipped.")
    return base, sorted(files, key=_natural_order)


def _remote_matches(start: Remote, pattern: Sequence[str]) -> Iterator[File]:
    """Yield what lies below `start` in an object store and matches a glob's path components."""
    if not pattern:
        yield start
        return
    if pattern[0] == "**":
        yield from _remote_matches(start, pattern[1:])
    for each in start.iterdir() if start.is_dir() else ():
        if pattern[0] == "**" and each.is_dir():
            yield from _remote_matches(each, pattern)
        elif pattern[0] != "**" and fnmatchcase(each.name, pattern[0]):
            yield from _remote_matches(each, pattern[1:])


def _natural_order(path: File) -> list[tuple[list[int | str], str]]:
    """Return a sort key that compares runs of digits as numbers, so that part-2 comes before part-10."""
    return [
        ([int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", name))], name)
        for name in path.parts
    ]
