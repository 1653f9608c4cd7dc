"""A `Store` writes arrays and Arrow rows into the files of a spill folder, and reads them back.

A file is written once, under a name that no other has. So a task that is tried twice does no harm, and the
folder may be in an object store. The files hold bare bytes: only a `Stored` record says what is where.
"""

import errno
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, allocate, contiguous
from seqfeat.output.sink import TempFile
from seqfeat.storage.disk_arrays import spill_error
from seqfeat.storage.files import File, arrow_file, for_each


class Stored(NamedTuple):
    """This is where an array lies. It holds only plain values, so that JSON can carry it."""

    file: str
    offset: int
    dtype: str
    shape: Sequence[int]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def rows(self, first: int, stop: int) -> "Stored":
        """Return where some consecutive rows of the array lie."""
        row_bytes = math.prod(self.shape[1:]) * np.dtype(self.dtype).itemsize
        return Stored(self.file, self.offset + first * row_bytes, self.dtype, (stop - first, *self.shape[1:]))


class StoreFile:
    """This is a file that is being written. Only one thread at a time may add to it."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name, self.file = name, file

    def add(self, array: Array) -> Stored:
        offset = self.file.tell()
        self.file.write(_bytes_of(contiguous(array)))
        return Stored(self.name, offset, array.dtype.name, array.shape)

    def add_rows(self, pieces: Iterable[pa.RecordBatch]) -> tuple[Stored, list[int]]:
        """Write each piece as an Arrow stream of its own. Return their bytes, and the offsets among those."""
        start, offsets = self.file.tell(), [0]
        for piece in pieces:
            if piece.num_rows:
                with pa.ipc.new_stream(self.file, piece.schema) as stream:
                    stream.write_batch(piece)
            offsets.append(self.file.tell() - start)
        return Stored(self.name, start, "uint8", (offsets[-1],)), offsets


class Store:
    """A store is a folder that the run and all of its workers can reach."""

    def __init__(self, path: File, fsync: bool) -> None:
        self.path, self._fsync = path, fsync
        self.file_sizes: list[int] = []  # of those that this process has written

    @contextmanager
    def writing(self, name: str | None = None) -> Iterator[StoreFile]:
        """Write a new file, which gets `name` once it is whole. Without one, its name is random."""
        draft = f"_{os.urandom(8).hex()}"
        with self.explaining():
            temp_file = TempFile(self.path / draft, self._fsync)
            try:
                yield StoreFile(name or draft, temp_file.file)
                temp_file.flush()
                self.file_sizes.append(temp_file.file.tell())
                temp_file.save_as(self.path / (name or draft))
            except BaseException:
                temp_file.discard()
                raise

    def read(self, stored: Stored, into: Array | None = None) -> Array:
        """Return an array. `into` must be contiguous, and of its type and shape."""
        array = allocate(tuple(stored.shape), stored.dtype) if into is None else into
        if array.size:
            with self.explaining(), arrow_file(self.path / stored.file) as file:
                file.seek(stored.offset)
                if file.readinto(_bytes_of(array)) != array.nbytes:
                    raise OSError(errno.EIO, f"{stored.file} was cut short")
        return array

    def joined(self, pieces: Sequence[Stored]) -> Array:
        """Return the rows of some arrays, of which there is at least one, end to end."""
        array = allocate((sum(each.shape[0] for each in pieces), *pieces[0].shape[1:]), pieces[0].dtype)
        row = 0
        for piece in pieces:
            self.read(piece, array[row : row + piece.shape[0]])
            row += piece.shape[0]
        return array

    def read_rows(self, stored: Stored, is_mapped: bool = False) -> list[pa.RecordBatch]:
        """Return consecutive pieces of what `StoreFile.add_rows` wrote. Mapped ones take no memory."""
        if is_mapped and isinstance(self.path, Path):
            with self.explaining(), pa.memory_map(os.fsencode(self.path / stored.file)) as file:
                file.seek(stored.offset)
                data = file.read_buffer(stored.nbytes)
        else:
            data = pa.py_buffer(self.read(stored))
        source, pieces = pa.BufferReader(data), []
        while source.tell() < stored.nbytes:
            pieces += pa.ipc.open_stream(source)
        return pieces

    def remove(self, names: Iterable[str]) -> None:
        with self.explaining():
            for_each(lambda name: (self.path / name).unlink(missing_ok=True), set(names), near=[self.path])

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Turn an OSError, such as that of a full disk, into an error that names the folder."""
        try:
            yield
        except OSError as error:
            raise spill_error(self.path.parent, error) from error


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data
