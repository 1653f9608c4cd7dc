"""These classes write files out of readers' sight, and give each its name only once it is complete."""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, NamedTuple

from seqfeat.errors import DataError
from seqfeat.output.record import FOLDER, OutputFileId, entry_name
from seqfeat.output.sink import Sink
from seqfeat.storage.files import File, size_and_time
from seqfeat.storage.remote import Remote


class OutputFile(NamedTuple):
    """An output file holds one part of the input, or a split of its row groups."""

    part: int
    key: OutputFileId
    shard: int = 0  # which writes it
    watched: tuple[File, str] | None = None  # the part, and its size and time when `key` was made


class Staging(Sink):
    """This sink writes `files` into a folder's record. Writing one twice does no harm, so any process may."""

    def __init__(self, output: File, files: Sequence[OutputFile], fsync: bool) -> None:
        self._folder, self._files, self._fsync = output / FOLDER, files, fsync
        self._temp_files: dict[int, TempFile] = {}

    def open(self, part: int) -> BinaryIO:
        name = entry_name("draft", *self._files[part].key, os.urandom(6).hex())
        self._temp_files[part] = TempFile(self._folder / name, self._fsync)
        return self._temp_files[part].file

    def finish(self, part: int) -> None:
        """Mark a file as staged, unless its input changed while it was being read."""
        file, temp_file = self._files[part], self._temp_files[part]
        if file.watched and size_and_time(file.watched[0]) != file.watched[1]:
            raise DataError(f"{file.watched[0]} changed while it was being read.")
        temp_file.flush()
        temp_file.save_as(self._folder / entry_name("staged", *file.key))
        del self._temp_files[part]

    def release(self) -> None:
        for temp_file in list(self._temp_files.values()):
            temp_file.discard()


class TempFile:
    """A `TempFile` is written under a temporary name. For an object store it is local, and uploaded whole."""

    def __init__(self, path: File, fsync: bool) -> None:
        self._path, self._fsync = path, fsync
        self.file: BinaryIO = path.open("xb") if isinstance(path, Path) else TemporaryFile()  # noqa: SIM115

    def flush(self) -> None:
        self.file.flush()
        if self._fsync and isinstance(self._path, Path):
            os.fsync(self.file.fileno())

    def save_as(self, name: File) -> None:
        """Close the file and give it its name. Call `flush` first."""
        if isinstance(name, Remote):
            self.file.seek(0)
            name.upload(self.file)
        self.file.close()
        if isinstance(name, Path):
            move(self._path, name)

    def discard(self) -> None:
        """Close and remove the file, ignoring errors."""
        with contextlib.suppress(OSError):
            self.file.close()
        if isinstance(self._path, Path):
            with contextlib.suppress(OSError):
                self._path.unlink()


def move(file: File, name: File) -> None:
    """Rename a file within one disk or object store."""
    file.replace(name)  # type: ignore[arg-type]


def flush_folders(folders: Iterable[File]) -> None:
    """Make the names in local folders last through a power cut."""
    for folder in set(folders):
        if isinstance(folder, Path):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
