"""Finds the files that an INPUT names."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NoReturn
from urllib.parse import unquote

from seqfeat.errors import UsageError

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_GLOB = re.compile(r"[*?[]")


@dataclass(frozen=True)
class Part:
    path: Path
    relative: Path  # below the folder that holds all inputs and their partitions
    folder: Path | None = None  # where it was found, unless it was named outright

    @property
    def partitions(self) -> dict[str, str | None]:
        """Hive's `name=value` folders. Values stay text, so `day=01` is not turned into 1."""
        pairs = (folder.split("=", 1) for folder in self.relative.parts[:-1] if "=" in folder)
        return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}


ONLY_PART = Part(Path("-"), Path("part-0"))  # of rows that come from no file


def find_parts(inputs: Sequence[str]) -> list[Part]:
    """Inputs stay in the order given. Within each, files come in natural order."""
    found = [_expand(name) for name in inputs]
    root = Path(os.path.commonpath([os.path.abspath(base) for base, _ in found]))  # noqa: PTH100
    # One partition, named on its own, is still that partition.
    while "=" in root.name:
        root = root.parent
    return [
        Part(file, Path(os.path.relpath(file, root)), None if files == [Path(name)] else base)
        for name, (base, files) in zip(inputs, found, strict=True)
        for file in files
    ]


def refuse_uri(name: str) -> None:
    if re.match(r"[A-Za-z][\w+.-]+://", name):
        raise UsageError(f"{name} is a URI, and only local paths are supported. Copy or mount the files.")


def is_passed_over(name: str) -> bool:
    return name.startswith(("_", "."))


def data_files(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> NoReturn:
        raise error  # os.walk would drop an unreadable folder's rows in silence

    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not is_passed_over(name)]
        yield from (Path(parent, name) for name in files if not is_passed_over(name))


def _expand(name: str) -> tuple[Path, list[Path]]:
    """The folder that `name` starts from, and its files."""
    refuse_uri(name)
    path = Path(name)
    if name and path.is_dir():
        base, matches = path, [path]
    elif name and path.exists():
        return path.parent, [path]
    elif _GLOB.search(name):
        base = Path(*takewhile(lambda piece: not _GLOB.search(piece), path.parts))
        matches = [Path(match) for match in glob.glob(name, recursive=True)]  # noqa: PTH207
        matches = [match for match in matches if not any(map(is_passed_over, match.relative_to(base).parts))]
    else:
        raise UsageError(f"{name or repr(name)} does not exist.")
    files = {file for match in matches for file in (data_files(match) if match.is_dir() else [match])}
    if not files:
        raise UsageError(f"no file is found at {name}. Names that start with '_' or '.' are passed over.")
    return base, sorted(files, key=_natural_order)


def _natural_order(path: Path) -> list[tuple[list[int | str], str]]:
    return [
        ([int(run) if index % 2 else run for index, run in enumerate(re.split(r"([0-9]+)", name))], name)
        for name in path.parts
    ]
