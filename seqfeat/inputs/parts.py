"""This module finds the parts of an INPUT (a file, a folder or a glob), and opens those that hold data."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from fractions import Fraction
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from seqfeat.context import warn
from seqfeat.data.names import natural_order
from seqfeat.data.span import Reader
from seqfeat.errors import DataError, UsageError
from seqfeat.formats.arrow import MemoryReader
from seqfeat.formats.detect import format_by_magic, format_of
from seqfeat.formats.pandas_index import with_range_index
from seqfeat.formats.registry import DELIMITED, EMPTY, TOKEN_LINES, FileFormat
from seqfeat.formats.text.options import TextOptions
from seqfeat.frozen import Frozen
from seqfeat.inputs.lakes.find import ICEBERG_METADATA, current_files, files_of_version
from seqfeat.inputs.lakes.snapshot import Snapshot
from seqfeat.options.where import COMPARISONS, Condition, Literal
from seqfeat.storage.changes import watch
from seqfeat.storage.compression import leading_bytes, reading
from seqfeat.storage.files import File, below, data_files, file_at, for_each, is_hidden, shown_name
from seqfeat.storage.remote import Remote

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_GLOB = re.compile(r"[*?[]")
_NEVER_DATA = re.compile(
    r"(readme|license|licence|manifest|state|dataset_info|dataset_dict|schema|metadata)(\.(json|txt))?"
    r"|.*\.(md|pbtxt|ya?ml|toml|html|crc|md5|sha256|py|ipynb)|thumbs\.db|desktop\.ini|~\$.*|.*(~|\.bak|\.orig)",
    re.IGNORECASE,
)
_NOT_DATA_BESIDE_BINARY = re.compile(r"(?!part).*\.(json|txt|log|xml)", re.IGNORECASE)
_MAY_BE_DATA = re.compile(r"(?!readme|licen).*(\.json|\.txt|~|\.bak|\.orig)", re.IGNORECASE)
_DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
EXACT_NUMBER = r"[-+]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?"


class Part(Frozen):
    """A part is one file of a dataset."""

    path: File
    relative: Path  # below the folder that holds all inputs and their partitions
    folder: File | None = None  # where it was found; None if the user named the file itself
    snapshot: Snapshot | None = None  # of the Delta or Iceberg table that it belongs to

    @property
    def partitions(self) -> dict[str, str | None]:
        """Return the values of Hive's `name=value` folders as text, so that `day=01` does not become 1."""
        if self.snapshot and not self.snapshot.has_partition_folders:
            return {}
        pairs = (folder.split("=", 1) for folder in self.relative.parts[:-1] if "=" in folder)
        return {unquote(name): None if value == _HIVE_NULL else unquote(value) for name, value in pairs}

    def neighbours(self) -> list[File]:
        """Return the files in the part's folder, without any that its table has replaced."""
        files = self.path.parent.iterdir()
        return [file for file in files if not self.snapshot or file.resolve() in self.snapshot.files]

    def meets(self, condition: Condition) -> bool:
        """Return whether the part's partition meets a condition. Numbers compare as such: 9 is below 10."""
        value = self.partitions.get(condition.column)
        if value is None or not condition.values:
            return condition.operator == ("is null" if value is None else "is not null")

        def holds(literal: Literal) -> bool:
            pair: Sequence[Any] = (value, literal.text)
            if not literal.is_quoted and all(re.fullmatch(EXACT_NUMBER, text) for text in pair):
                pair = list(map(Fraction, pair))
            return bool(COMPARISONS[condition.operator](*pair))

        return (all if condition.operator == "!=" else any)(map(holds, condition.values))


ONLY_PART = Part(Path("-"), Path("part-0"))  # for rows that come from no file


def find_parts(inputs: Sequence[str]) -> list[Part]:
    """Return the parts of all inputs, in the inputs' order. Each input's files come in natural order."""
    found = [_expand(name) for name in inputs]
    root = Path(os.path.commonpath([_absolute(base) for base, _ in found]))
    # One partition, named on its own, is still that partition.
    while "=" in root.name:
        root = root.parent
    parts = []
    for name, (base, files) in zip(inputs, found, strict=True):
        folder = None if list(files) == [file_at(name)] else base
        for file in sorted(files, key=lambda file: list(map(natural_order, file.parts))):
            parts.append(Part(file, Path(os.path.relpath(_absolute(file), root)), folder, files[file]))
    return parts


def prune_parts(parts: Sequence[Part], where: Sequence[Condition]) -> list[Part]:
    """Return the parts whose partitions may meet `where`. If none holds data, add one for its schema."""
    wanted = list(parts)
    for condition in where:
        wanted = [part for part in wanted if condition.column not in part.partitions or part.meets(condition)]
    if len(wanted) < len(parts) and all(map(_is_side_file, wanted)):
        wanted.append(next(part for part in parts if part not in wanted))
    return wanted


def _absolute(file: File) -> Path:
    return Path("/", file.bucket, file.key) if isinstance(file, Remote) else Path(os.path.abspath(file))  # noqa: PTH100


def _expand(name: str) -> tuple[File, dict[File, Snapshot | None]]:
    """Return the folder that the input `name` starts from, and its files with any table's snapshot."""
    path, name = file_at(name), shown_name(name)
    if name and path.is_dir():
        base, matches = path, [path]
    elif name and path.exists():
        if ICEBERG_METADATA.fullmatch(path.name):
            return files_of_version(path)
        return path.parent, current_files([path], {path})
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
    return base, current_files(matches, files)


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


class OpenedParts(NamedTuple):
    """This record holds the parts that are data, a reader for each, and the names of their formats."""

    parts: list[Part]
    readers: list[Reader]
    formats: list[str]


def open_parts(parts: Sequence[Part], options: TextOptions, unnamed_index: bool) -> OpenedParts:
    """Open the parts that are data. `unnamed_index` asks for a pandas range index even if it has no name."""
    files = [part.path for part in parts if not _is_side_file(part)]
    formats = dict(zip(files, for_each(format_of, files, near=files), strict=True))
    _skip_strays([part for part in parts if part.path in formats and part.folder], formats)
    if not any(format_.open_rows for format_ in formats.values()):  # text may be data under any name
        for part in parts:
            if part.path not in formats and _MAY_BE_DATA.fullmatch(part.path.name):
                warn(f"{part.path} was skipped because of its name. To read it, pass it as an input.")
    if not (data := [part for part in parts if part.path in formats]):
        raise DataError(f"{parts[0].folder} holds no data, only files such as {parts[0].path.name}.")
    watch(formats)
    by_format = defaultdict(list)
    for path, format_ in formats.items():
        if options.format and format_ not in (DELIMITED, EMPTY):
            raise UsageError(f"--format is for an INPUT in text, and {path} is {format_.name}.")
        by_format[TOKEN_LINES if options.format and format_ == DELIMITED else format_].append(path)
    empty = by_format.pop(EMPTY, [])
    readers: dict[File, Reader] = {}
    for format_, paths in by_format.items():
        readers |= zip(paths, _open_readers(format_, paths, options, unnamed_index), strict=True)
    if empty and not (readers and all(format_.open_text for format_ in by_format)):
        raise DataError(f"{empty[0]} is empty.")
    for path in empty:  # Spark writes an empty text file for a partition with no rows
        like = next(iter(readers.values()))
        readers[path] = MemoryReader.of(str(path), like.schema, [])
        readers[path].csv = like.csv
    for part in data:
        if part.snapshot:
            readers[part.path].schema = part.snapshot.current_columns(readers[part.path].schema)
    return OpenedParts(data, [readers[part.path] for part in data], [each.name for each in by_format])


def _is_side_file(part: Part) -> bool:
    """Return whether a file that was found in a folder is a README, a checksum, a cache or the like."""
    path = part.path
    if part.folder and _DATASETS_CACHE.fullmatch(path.name):
        return path.with_name("state.json").exists()
    return bool(part.folder and _NEVER_DATA.fullmatch(path.name) and not format_by_magic(leading_bytes(path)))


def _skip_strays(parts: list[Part], formats: dict[File, FileFormat]) -> None:
    """Remove logs and notes beside binary parts from `formats`, and raise if a folder mixes other formats."""
    binary = {part.folder: part.path for part in parts if formats[part.path].open_rows}
    first: dict[File | None, File] = {}
    for part in parts:
        path, format_ = part.path, formats[part.path]
        if format_.open_rows:
            continue
        if part.folder in binary and _NOT_DATA_BESIDE_BINARY.fullmatch(path.name):
            del formats[path]
            warn(f"{path} was skipped, because the parts beside it are {formats[binary[part.folder]].name}.")
        elif format_ != EMPTY:
            other = binary.get(part.folder) or first.setdefault(part.folder, path)
            if formats[other] != format_:
                raise DataError(
                    f"{path} is damaged, or is not {formats[other].name} as {other.name} is. "
                    "Repair it, or start its name with '_' to skip it."
                )


def _open_readers(
    format_: FileFormat, paths: list[File], options: TextOptions, unnamed_index: bool
) -> Sequence[Reader]:
    """Return a reader for each of `paths`, which are all in one format."""
    if format_.open_text:
        return format_.open_text(paths, options)
    if not (open_rows := format_.open_rows):
        use = "--table, or as the nodes of a graph" if format_.open_table else "--edges"
        raise DataError(f"{paths[0]} is {format_.name}, which has no rows. Pass one such file as {use}.")

    def open_reader(path: File) -> Reader:
        with reading(str(path)):
            return with_range_index(open_rows(path), unnamed_index)

    return for_each(open_reader, paths, near=paths)
