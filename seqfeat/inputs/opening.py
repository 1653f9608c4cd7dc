"""A reader for each part, by its content. What lies beside the data in a folder is passed over."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from seqfeat.context import warn
from seqfeat.data.span import Reader
from seqfeat.errors import DataError
from seqfeat.formats.arrow_reader import IpcFileReader
from seqfeat.formats.memory import MemoryReader
from seqfeat.formats.pandas_index import with_range_index
from seqfeat.formats.registry import FileFormat, binary_format, format_of
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.discovery import Part
from seqfeat.parquet.reader import ParquetReader
from seqfeat.storage.compression import leading_bytes, reading
from seqfeat.storage.files import File, for_each

_BINARY = (FileFormat.PARQUET, FileFormat.ARROW_FILE, FileFormat.ARROW_STREAM)
_TEXT = (FileFormat.DELIMITED, FileFormat.JSON_LINES)
_NEVER_DATA = re.compile(
    r"(readme|license|licence|manifest|state|dataset_info|dataset_dict|schema|metadata)(\.(json|txt))?"
    r"|.*\.(md|pbtxt|ya?ml|toml|html|crc|md5|sha256|py|ipynb)|thumbs\.db|desktop\.ini|~\$.*|.*(~|\.bak|\.orig)",
    re.IGNORECASE,
)
_NOT_DATA_BESIDE_BINARY = re.compile(r"(?!part).*\.(json|txt|log|xml)", re.IGNORECASE)
_MAY_BE_DATA = re.compile(r"(?!readme|licen).*(\.json|\.txt|~|\.bak|\.orig)", re.IGNORECASE)
_DATASETS_CACHE = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")


class OpenedParts(NamedTuple):
    parts: list[Part]
    readers: list[Reader]
    formats: list[str]


def open_parts(parts: Sequence[Part], options: TextOptions, unnamed_index: bool) -> OpenedParts:
    files = [part.path for part in parts if not is_side_file(part)]
    formats = dict(zip(files, for_each(format_of, files, near=files), strict=True))
    _pass_over_strays([part for part in parts if part.path in formats and part.folder], formats)
    if not set(formats.values()).intersection(_BINARY):  # text may be data under any name
        doubtful = (
            part.path for part in parts if part.path not in formats and _MAY_BE_DATA.fullmatch(part.path.name)
        )
        warn(*(f"{path} was passed over for its name. To read it, give it as an input." for path in doubtful))
    if not (data := [part for part in parts if part.path in formats]):
        raise DataError(f"{parts[0].folder} holds no data, only files such as {parts[0].path.name}.")
    by_format = defaultdict(list)
    for path, format_ in formats.items():
        by_format[format_].append(path)
    empty = by_format.pop(FileFormat.EMPTY, [])
    readers: dict[File, Reader] = {}
    for format_, paths in by_format.items():
        readers |= zip(paths, _open(format_, paths, options, unnamed_index), strict=True)
    if empty and (not readers or not set(by_format) <= set(_TEXT)):
        raise DataError(f"{empty[0]} is empty.")
    for path in empty:  # as Spark writes a partition with no rows
        readers[path] = _without_rows(path, next(iter(readers.values())))
    for folder in dict.fromkeys(part.folder for part in data if part.folder):
        if (folder / "_delta_log").is_dir():
            warn(f"{folder} is a Delta table, whose log is not read. Rows that it has replaced are read too.")
    return OpenedParts(data, [readers[part.path] for part in data], [each.value for each in by_format])


def is_side_file(part: Part) -> bool:
    path = part.path
    if part.folder and _DATASETS_CACHE.fullmatch(path.name):
        return path.with_name("state.json").exists()
    return bool(part.folder and _NEVER_DATA.fullmatch(path.name) and not binary_format(leading_bytes(path)))


def _pass_over_strays(parts: list[Part], formats: dict[File, FileFormat]) -> None:
    """Takes them out of `formats`. Any other mix is refused: data must be neither lost nor made up."""
    binary = {part.folder: part.path for part in parts if formats[part.path] in _BINARY}
    first: dict[File | None, File] = {}
    for part in parts:
        path, format_ = part.path, formats[part.path]
        if format_ in _BINARY:
            continue
        if part.folder in binary and _NOT_DATA_BESIDE_BINARY.fullmatch(path.name):
            del formats[path]
            warn(f"{path} is not Parquet or Arrow, as the parts beside it are, and was passed over.")
        elif format_ != FileFormat.EMPTY:
            other = binary.get(part.folder) or first.setdefault(part.folder, path)
            if formats[other] != format_:
                raise DataError(
                    f"{path} is damaged, or is not {formats[other].value} as {other.name} is. "
                    "Mend it, or start its name with '_' to leave it out."
                )


def _open(
    format_: FileFormat, paths: list[File], options: TextOptions, unnamed_index: bool
) -> Sequence[Reader]:
    if format_ == FileFormat.DELIMITED:
        from seqfeat.formats.text.delimited import open_delimited

        return open_delimited(paths, options)
    if format_ == FileFormat.JSON_LINES:
        from seqfeat.formats.text.json_lines import open_json_lines

        return open_json_lines(paths, options)
    if format_ not in _BINARY:
        use = "--edges" if format_ == FileFormat.MATRIX_MARKET else "--table, or as the nodes of a graph"
        raise DataError(f"{paths[0]} is {format_.value}, which has no rows. One such file serves as {use}.")
    return for_each(lambda path: _open_binary(format_, path, unnamed_index), paths, near=paths)


def _open_binary(format_: FileFormat, path: File, unnamed_index: bool) -> Reader:
    with reading(str(path)):
        if format_ == FileFormat.PARQUET:
            return with_range_index(ParquetReader(path), unnamed_index)
        return with_range_index(
            IpcFileReader(path, is_stream=format_ == FileFormat.ARROW_STREAM), unnamed_index
        )


def _without_rows(path: File, like: Reader) -> Reader:
    reader = MemoryReader.of(str(path), like.schema, [])
    reader.csv = like.csv
    return reader
