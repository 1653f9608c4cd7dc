"""The names of a folder's files, which mirror the input's parts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from seqfeat.errors import UsageError
from seqfeat.inputs.discovery import Part
from seqfeat.output.record import OutputFileId
from seqfeat.storage.files import File, is_hidden

_REPLACED_SUFFIX = re.compile(
    r"(?<=.)\.(parquet|parq|pq|arrows?|feather|ipc|(csv|tsv|txt|jsonl?|ndjson)(\.(gz|bz2|xz|zst|lz4|zip|deflate))?)$"
)
_PIECE = re.compile(r"\.piece-[0-9]{6,}(?=\.parquet$)")


class OutputNames:
    def __init__(self, folder: File, parts: Sequence[Part]) -> None:
        self._folder, self.parts = folder, parts
        self.names = _without_repeated_partitions(_mirrored_names(parts), folder)
        self._parts = {name: part for part, name in enumerate(self.names)}

    def name_of(self, part: int, key: OutputFileId) -> Path:
        """A piece of a part is numbered by its first row group, so that the files sort as the rows do."""
        whole = self.names[part]
        if key.stop - key.first == key.groups:
            return whole
        name = whole.with_name(f"{whole.stem}.piece-{key.first:06}.parquet")
        if name in self._parts:
            raise UsageError(f"{self.parts[part].path} cannot be cut, as another part is written to {name}.")
        return name

    def has_part_for(self, name: Path) -> bool:
        return not self._parts.keys().isdisjoint(_whole_names(name))

    def input_folders(self, name: Path) -> set[File]:
        """Where this run's parts of the file's partition lie."""
        return {
            self.parts[part].path.parent for own, part in self._parts.items() if own.parent == name.parent
        }

    def in_own_partitions(self, names: Iterable[Path]) -> list[Path]:
        """Raises if any other would be read as one of them."""
        written = {name.parent for name in self.names}
        above_written = {parent for name in self.names for parent in name.parents}
        own = []
        for name in names:
            if name.parent in written:
                own.append(name)
            elif name.parent in above_written or not written.isdisjoint(name.parents):
                is_part = name.suffix == ".parquet"
                cause = "is partitioned differently" if is_part else "was not written by seqfeat"
                raise UsageError(
                    f"{self._folder / name} {cause}, and would be read along with this run's parts. "
                    "Move it, or write to another folder."
                )
        return own


def could_come_from(name: Path, inputs: Iterable[File]) -> bool:
    return any(whole.name == _file_name(file.name) for file in inputs for whole in _whole_names(name))


def _whole_names(name: Path) -> tuple[Path, Path]:
    return name, name.with_name(_PIECE.sub("", name.name))


def _visible(name: str) -> str:
    """A file named outright may have a name that readers of the output would pass over."""
    return f"part{name}" if is_hidden(name) else name


def _file_name(input_name: str) -> str:
    return _visible(f"{_REPLACED_SUFFIX.sub('', input_name)}.parquet")


def _mirrored_names(parts: Sequence[Part]) -> list[Path]:
    names: dict[Path, Part] = {}
    for part in parts:
        name = Path(*map(_visible, part.relative.parts[:-1]), _file_name(part.relative.name))
        if name in names:
            raise UsageError(f"{names[name].path} and {part.path} would both be written to {name}.")
        names[name] = part
    return list(names)


def _without_repeated_partitions(names: list[Path], output: File) -> list[Path]:
    """The input `in/day=1` with the output `out/day=1` must not make `out/day=1/day=1`."""
    named = {folder for folder in output.resolve().parts if "=" in folder}
    shared = named.intersection(*(name.parts[:-1] for name in names))
    return [Path(*(piece for piece in name.parts if piece not in shared)) for name in names]
