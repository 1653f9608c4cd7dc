"""Destinations that take one part: a file, or standard output."""

import contextlib
import os
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from seqfeat.errors import UsageError
from seqfeat.io.targets.target import already_there, refuse_if_holding, temporary_in


class FileTarget:
    def __init__(self, path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
        refuse_if_holding(path, inputs)
        if path.is_dir():
            raise UsageError(f"{path} is a folder. End the name with '/' to write parts into it.")
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file.")
        self._name, self._path, self._overwrite = path, path.resolve(), overwrite
        self._refuse_existing()
        self._temporary = temporary_in(self._path.parent)

    def open(self, part: int = 0) -> BinaryIO:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        return self._temporary.open("xb")

    def commit(self) -> None:
        self._refuse_existing()  # another run may have finished meanwhile
        self._temporary.replace(self._path)

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            self._temporary.unlink()

    def _refuse_existing(self) -> None:
        if self._path.exists() and not self._overwrite:
            raise already_there(self._name)


class PipeTarget:
    # The start of an Arrow message that never comes, so that the next program fails too.
    _CUT_SHORT = b"\xff\xff\xff\xff\x08\x00\x00\x00"

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise UsageError("'-o -' writes an Arrow IPC stream, and standard output is a terminal. Pipe it.")
        self._is_unfinished = False

    def open(self, part: int) -> BinaryIO:
        self._is_unfinished = True
        return os.fdopen(os.dup(sys.stdout.fileno()), "wb")

    def commit(self) -> None:
        self._is_unfinished = False

    def discard(self) -> None:
        if self._is_unfinished:
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), self._CUT_SHORT)
