"""A folder's files as they are written: each under a name that says what it holds, hidden from readers."""

import os
from collections.abc import Sequence
from typing import BinaryIO, NamedTuple

from seqfeat.errors import DataError
from seqfeat.output.record import FOLDER, OutputFileId, entry_name
from seqfeat.output.sink import Sink
from seqfeat.output.temp_file import TempFile
from seqfeat.storage.files import File, size_and_time


class OutputFile(NamedTuple):
    """One file of the output: a part of the input, or some of its row groups."""

    part: int
    key: OutputFileId
    share: int = 0  # the shard that it falls to
    watched: tuple[File, str] | None = None  # the part, and its size and time when `key` was made


class Staging(Sink):
    """Its parts are `portions`. Writing one twice does no harm, so any process may."""

    def __init__(self, output: File, portions: Sequence[OutputFile], fsync: bool) -> None:
        self._folder, self._portions, self._fsync = output / FOLDER, portions, fsync
        self._drafts: dict[int, TempFile] = {}

    def open(self, part: int) -> BinaryIO:
        name = entry_name("draft", *self._portions[part].key, os.urandom(6).hex())
        self._drafts[part] = TempFile(self._folder / name, self._fsync)
        return self._drafts[part].file

    def finish(self, part: int) -> None:
        portion, draft = self._portions[part], self._drafts[part]
        if portion.watched and size_and_time(portion.watched[0]) != portion.watched[1]:
            raise DataError(f"{portion.watched[0]} changed while it was being read.")
        draft.flush()
        draft.save_as(self._folder / entry_name("staged", *portion.key))
        del self._drafts[part]

    def release(self) -> None:
        for draft in list(self._drafts.values()):
            draft.discard()
