"""Tables that NumPy saved. Nothing is ever unpickled."""

import functools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from seqfeat.data.arrays import Array
from seqfeat.errors import DataError, SeqfeatError
from seqfeat.formats.registry import never_unpickled
from seqfeat.inputs.tables.arrays import NAMELESS, ArrayTable
from seqfeat.inputs.tables.source import Kind, Stored
from seqfeat.storage.compression import damaged, members, open_zip
from seqfeat.storage.files import File, mapped
from seqfeat.storage.limits import MAX_NPY_HEADER_BYTES, check_fits

_OBJECTS = "Python objects, which are never unpickled"


class _Npy:
    def __init__(self, path: File) -> None:
        with _parsing(path), path.open("rb") as file:
            self.like, self.is_by_column = _header(file, path.stat().st_size)
            self._path, self._start = path, file.tell()
        if self.like.dtype.hasobject:
            raise never_unpickled(path, b"")

    @functools.cached_property
    def array(self) -> Array:
        order: Any = "F" if self.is_by_column else "C"
        with _parsing(self._path):
            return np.ndarray(self.like.shape, self.like.dtype, mapped(self._path), self._start, order=order)


def load_npy(path: File) -> Array:
    return _Npy(path).array


def open_npy(path: File) -> ArrayTable:
    """The fields of a structured array are its columns."""
    file = _Npy(path)
    if names := file.like.dtype.names:
        return ArrayTable(path, {name: file.like[name] for name in names}, lambda name: file.array[name])
    is_mapped = file.like.dtype.isnative and not file.is_by_column
    return ArrayTable(path, {NAMELESS: file.like}, lambda _: file.array, is_mapped=is_mapped)


def open_npz(path: File) -> ArrayTable:
    """Only the arrays that are used are unpacked."""
    arrays, unusable = {}, {}
    with open_zip(path) as archive, _parsing(path):
        for member in members(archive):
            with archive.open(member) as file:
                array, _ = _header(file, archive.getinfo(member).file_size)
            name = member.removesuffix(".npy")
            if array.dtype.hasobject:
                unusable[name] = Stored(Kind.PICKLED, _OBJECTS, len(array) if array.ndim else 0)
            else:
                arrays[name] = array
    if {"format", "shape", "data"} <= set(arrays):
        raise DataError(
            f"{path} is a sparse matrix of SciPy. For a table, numpy.save its .toarray(); "
            "for edges, write it with scipy.io.mmwrite."
        )
    return ArrayTable(path, arrays, functools.partial(_unpack, path, arrays), unusable)


def _unpack(path: File, arrays: dict[str, Array], name: str) -> Array:
    check_fits(f"{path}, array {name!r},", arrays[name].nbytes)
    with open_zip(path) as archive, _parsing(path), archive.open(f"{name}.npy") as file:
        array = npy_format.read_array(file, allow_pickle=False, max_header_size=MAX_NPY_HEADER_BYTES)
        file.read()  # the checksum is tested at the end
    return array


def _header(file: IO[bytes], size: int) -> tuple[Array, bool]:
    """An array of the declared type and shape, which takes no memory; and whether it lies by column."""
    is_short = npy_format.read_magic(file) == (1, 0)
    start = file.tell()
    if (length := int.from_bytes(file.read(2 if is_short else 4), "little")) > MAX_NPY_HEADER_BYTES:
        raise ValueError(f"its header of {length:,} bytes is over the limit of {MAX_NPY_HEADER_BYTES:,}")
    file.seek(start)
    read = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
    try:
        shape, is_by_column, dtype = read(file, max_header_size=MAX_NPY_HEADER_BYTES)
    except Exception as error:  # of any type, and in the words of Python's own parser
        raise ValueError("its header does not describe an array") from error
    if not dtype.hasobject and max(1, math.prod(shape)) * dtype.itemsize > size - file.tell() and all(shape):
        raise ValueError(f"it declares {dtype}{list(shape)}, and holds {size - file.tell():,} bytes")
    return np.broadcast_to(np.empty((), dtype), shape), is_by_column


@contextmanager
def _parsing(path: File) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (SeqfeatError, MemoryError):
        raise
    except Exception as error:  # NumPy's are of many types
        raise damaged(path, str(error)[:300]) from error
