"""These sinks take a single part: one writes a file, and the other standard output."""

import contextlib
import os
import sys
from collections.abc import Iterable
from typing import BinaryIO

from seqfeat.errors import UsageError
from seqfeat.output.lease import Lease
from seqfeat.output.record import digest
from seqfeat.output.sink import Sink, already_there, busy, refuse_overwriting_inputs
from seqfeat.output.staging import TempFile, flush_folders
from seqfeat.storage.files import File
from seqfeat.storage.remote import TEMPORARY_PREFIX


class FileSink(Sink):
    """This sink writes in a hidden folder beside its file, where the next run clears up after a kill."""

    def __init__(self, path: File, inputs: Iterable[File], overwrite: bool, fsync: bool) -> None:
        refuse_overwriting_inputs(path, inputs)
        if path.is_dir():
            raise UsageError(f"{path} is a folder. End the name with '/' to write parts into it.")
        if path.exists() and not path.is_file():
            raise UsageError(f"{path} is not a regular file.")
        self._name, self._path, self._overwrite, self._fsync = path, path.resolve(), overwrite, fsync
        self._hidden = self._path.with_name(TEMPORARY_PREFIX + digest(self._path.name))
        self._lease = Lease(self._hidden, "run")
        self._temp_file: TempFile | None = None

    def check(self) -> None:
        if self._path.exists() and not self._overwrite:
            raise already_there(self._name)

    def claim(self, waits: bool = False) -> None:
        """Keep other runs out, and remove what killed ones left. With `waits`, wait for a live one to end."""
        self.check()
        if not self._lease.take(lambda label: True, waits):
            raise busy(self._name)
        for left_over in self._hidden.iterdir():
            if left_over.suffix == ".tmp":
                left_over.unlink(missing_ok=True)

    def open(self, part: int) -> BinaryIO:
        self._temp_file = TempFile(self._hidden / f"_{os.urandom(6).hex()}.tmp", self._fsync)
        return self._temp_file.file

    def finish(self, part: int) -> None:
        assert self._temp_file
        self._temp_file.flush()

    def commit(self) -> None:
        """Give the finished file its name."""
        assert self._temp_file
        self.check()  # something else may have written it meanwhile
        if not self._lease.is_held():
            raise busy(self._name)
        self._temp_file.save_as(self._path)
        if self._fsync:
            flush_folders([self._path.parent])

    def release(self) -> None:
        if self._temp_file:
            self._temp_file.discard()
        self._lease.release()


class PipeSink(Sink):
    """This sink writes an Arrow stream to standard output."""

    _CUT_SHORT = b"\xff\xff\xff\xff\x08\x00\x00\x00"  # the start of an Arrow message that never comes

    def __init__(self) -> None:
        if sys.stdout.isatty():
            raise UsageError("'-o -' writes an Arrow IPC stream, and standard output is a terminal. Pipe it.")
        self._unfinished: BinaryIO | None = None

    def open(self, part: int) -> BinaryIO:
        self._unfinished = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        return self._unfinished

    def finish(self, part: int) -> None:
        assert self._unfinished
        self._unfinished.close()

    def commit(self) -> None:
        self._unfinished = None

    def release(self) -> None:
        """End a stream that was not committed in such a way that its reader fails too."""
        if self._unfinished:
            with contextlib.suppress(OSError):
                self._unfinished.close()
            with contextlib.suppress(OSError):
                os.write(sys.stdout.fileno(), self._CUT_SHORT)
