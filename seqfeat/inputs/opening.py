"""This module opens a reader for each part of a dataset, and skips the files that are not data."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from seqfeat.context import warn
from seqfeat.data.span import Reader
from seqfeat.errors import DataError
from seqfeat.formats.detect import format_by_magic, format_of
from seqfeat.formats.memory import MemoryReader
from seqfeat.formats.pandas_index import with_range_index
from seqfeat.formats.registry import EMPTY, FileFormat
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.discovery import Part
from seqfeat.storage.compression import leading_bytes, reading
from seqfeat.storage.files import File, for_each

_NEVER_DATA = re.compile(
    r"(readme|license|licence|manifest|state|dataset_info|dataset_dict|schema|metadata)(\.(json|txt))?"
    r"|.*\.(md|pbtxt|ya?ml|toml|html|crc|md5|sha256|py|ipynb)|thumbs\.db|desktop\.ini|~\$.*|.*(~|\.bak|\.orig)",
    re.IGNORECASE,
)
_NOT_DATA_BESIDE_BINARY = re.compile(r"(?!part).*\.(json|txt|log|xml)", re.IGNORECASE)
_MAY_BE_DATA = re.compile(r"(?!readme|licen).*(\.json|\.txt|~|\.bak|\.orig)", re.IGNORECASE)
_DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


class OpenedParts(NamedTuple):
    """This record holds the parts that are data, a reader for each, and the names of their formats."""

    parts: list[Part]
    readers: list[Reader]
    formats: list[str]


def open_parts(parts: Sequence[Part], options: TextOptions, unnamed_index: bool) -> OpenedParts:
    """Open the parts that are data. `unnamed_index` asks for a pandas range index even if it has no name."""
    files = [part.path for part in parts if not is_side_file(part)]
    formats = dict(zip(files, for_each(format_of, files, near=files), strict=True))
    _skip_strays([part for part in parts if part.path in formats and part.folder], formats)
    if not any(format_.open_rows for format_ in formats.values()):  # text may be data under any name
        for part in parts:
            if part.path not in formats and _MAY_BE_DATA.fullmatch(part.path.name):
                warn(f"{part.path} was skipped because of its name. To read it, pass it as an input.")
    if not (data := [part for part in parts if part.path in formats]):
        raise DataError(f"{parts[0].folder} holds no data, only files such as {parts[0].path.name}.")
    by_format = defaultdict(list)
    for path, format_ in formats.items():
        by_format[format_].append(path)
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
    for folder in dict.fromkeys(part.folder for part in data if part.folder):
        if (folder / "_delta_log").is_dir():
            warn(f"{folder} is a Delta table, whose log is not read. Rows that it has replaced are read too.")
    return OpenedParts(data, [readers[part.path] for part in data], [each.name for each in by_format])


def is_side_file(part: Part) -> bool:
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
