"""A folder of Parquet parts that mirrors the input's."""

import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO

from seqfeat.errors import UsageError
from seqfeat.io.formats.parquet import is_written_by_seqfeat
from seqfeat.io.rows.parts import Part, data_files, is_passed_over
from seqfeat.io.targets.target import TEMPORARY_PREFIX, already_there, refuse_if_holding, temporary_in

SUCCESS = "_SUCCESS"
_REPLACED_SUFFIX = re.compile(
    r"(?<=.)\.(parquet|parq|pq|arrows?|feather|ipc|(csv|tsv|txt|jsonl?|ndjson)(\.(gz|bz2|xz|zst|lz4|zip|deflate))?)$"
)


class FolderTarget:
    """Parts are written to a hidden folder, and move into place when all are complete."""

    def __init__(self, path: Path, parts: Sequence[Part], inputs: Iterable[Path], overwrite: bool) -> None:
        refuse_if_holding(path, inputs)
        if path.exists() and not path.is_dir():
            raise UsageError(
                f"{path} is a file, but only names in .parquet, .arrow and .npy are written as one."
            )
        self._path, self._overwrite = path, overwrite
        self._names = _without_repeated_partitions(_mirrored_names(parts), path)
        self._old_parts()
        # Inside a folder that exists, which may be a mount point or have a read-only parent.
        self._staging = temporary_in(path if path.exists() else path.resolve().parent)

    def open(self, part: int) -> BinaryIO:
        file = self._staging / self._names[part]
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.open("xb")

    def commit(self) -> None:
        if not self._path.exists():
            self._staging.mkdir(parents=True, exist_ok=True)  # where no part was written
            (self._staging / SUCCESS).touch()
            self._staging.rename(self._path.resolve())
            return
        stale = self._old_parts() - set(self._names)
        (self._path / SUCCESS).unlink(missing_ok=True)
        for name in self._names:
            (self._path / name).parent.mkdir(parents=True, exist_ok=True)
            (self._staging / name).replace(self._path / name)
        for name in stale:
            (self._path / name).unlink()
        self.discard()
        (self._path / SUCCESS).touch()

    def discard(self) -> None:
        shutil.rmtree(self._staging, ignore_errors=True)

    def _old_parts(self) -> set[Path]:
        """The files that this run replaces. Raises if there is one that it may not."""
        if not self._path.exists():
            return set()
        if not self._overwrite and any(not e.name.startswith(TEMPORARY_PREFIX) for e in self._path.iterdir()):
            raise already_there(self._path)
        written = {name.parent for name in self._names}
        above_written = {parent for name in self._names for parent in name.parents}
        old = set()
        for file in data_files(self._path):
            name = file.relative_to(self._path)
            if name.parent in written:
                if not is_written_by_seqfeat(file):
                    raise UsageError(
                        f"{file} was not written by seqfeat. Move it, or write to another folder."
                    )
                old.add(name)
            elif name.parent in above_written or not written.isdisjoint(name.parents):
                raise UsageError(
                    f"{file} is partitioned differently from this run's parts, and would be read along with "
                    "them. Move it, or write to another folder."
                )
        return old


def _mirrored_names(parts: Sequence[Part]) -> list[Path]:
    names: dict[Path, Part] = {}
    for part in parts:
        stem = _REPLACED_SUFFIX.sub("", part.relative.name)
        # A file named outright may have a name that readers of the output would pass over.
        pieces = [*part.relative.parts[:-1], f"{stem}.parquet"]
        name = Path(*(f"part{piece}" if is_passed_over(piece) else piece for piece in pieces))
        if name in names:
            raise UsageError(f"{names[name].path} and {part.path} would both be written to {name}.")
        names[name] = part
    return list(names)


def _without_repeated_partitions(names: list[Path], output: Path) -> list[Path]:
    """The input `in/day=1` with the output `out/day=1` must not make `out/day=1/day=1`."""
    named = {folder for folder in output.resolve().parts if "=" in folder}
    shared = named.intersection(*(name.parts[:-1] for name in names))
    return [Path(*(piece for piece in name.parts if piece not in shared)) for name in names]
