"""A file that gets its name only once it is complete."""

import contextlib
import os
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from seqfeat.storage.files import File
from seqfeat.storage.remote import Remote


class TempFile:
    """One for an object store is written to a nameless local file, and uploaded whole."""

    def __init__(self, temporary: File, fsync: bool) -> None:
        self._temporary, self._fsync = temporary, fsync
        self.file = _created(temporary)

    def flush(self) -> None:
        self.file.flush()
        if self._fsync and isinstance(self._temporary, Path):
            os.fsync(self.file.fileno())

    def save_as(self, name: File) -> None:
        """After `flush`."""
        if isinstance(name, Remote):
            self.file.seek(0)
            name.upload(self.file)
        self.file.close()
        if isinstance(name, Path):
            move(self._temporary, name)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self.file.close()
        if isinstance(self._temporary, Path):
            with contextlib.suppress(OSError):
                self._temporary.unlink()


def _created(file: File) -> BinaryIO:
    return file.open("xb") if isinstance(file, Path) else tempfile.TemporaryFile()


def move(file: File, name: File) -> None:
    """Within one disk or store."""
    file.replace(name)  # type: ignore[arg-type]


def flush_folders(folders: Iterable[File]) -> None:
    """Makes the names in them last through a power cut."""
    for folder in set(folders):
        if isinstance(folder, Path):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
