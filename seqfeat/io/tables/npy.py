"""Tables that NumPy saved. Nothing is ever unpickled."""

import functools
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from seqfeat.arrays import Array
from seqfeat.errors import DataError, SeqfeatError
from seqfeat.io.content import never_unpickled
from seqfeat.io.limits import MOST_NPY_HEADER_BYTES, check_fits
from seqfeat.io.packed import damaged, members, open_zip
from seqfeat.io.tables.arrays import NAMELESS, ArrayTable
from seqfeat.io.tables.source import Kind, Stored

_OBJECTS = "Python objects, which are never unpickled"


def load_npy(path: Path) -> Array:
    with _parsing(path), path.open("rb") as file:
        if _header(file, path.stat().st_size).dtype.hasobject:
            raise never_unpickled(path, b"")
        return np.asarray(np.load(path, "r", allow_pickle=False, max_header_size=MOST_NPY_HEADER_BYTES))


def open_npy(path: Path) -> ArrayTable:
    """The fields of a structured array are its columns."""
    array = load_npy(path)
    names = array.dtype.names
    return ArrayTable(path, {name: array[name] for name in names} if names else {NAMELESS: array})


def open_npz(path: Path) -> ArrayTable:
    """Only the arrays that are used are unpacked."""
    arrays, unusable = {}, {}
    with open_zip(path) as archive, _parsing(path):
        for member in members(archive):
            with archive.open(member) as file:
                array, name = _header(file, archive.getinfo(member).file_size), member.removesuffix(".npy")
            if array.dtype.hasobject:
                unusable[name] = Stored(Kind.PICKLED, _OBJECTS, len(array) if array.ndim else 0)
            else:
                arrays[name] = array
    if {"format", "shape", "data"} <= set(arrays):
        raise DataError(
            f"{path} is a sparse matrix of SciPy. For a table, numpy.save its .toarray(); "
            "for edges, write it with scipy.io.mmwrite."
        )
    return ArrayTable(path, arrays, unusable, functools.partial(_unpack, path, arrays))


def _unpack(path: Path, arrays: dict[str, Array], name: str) -> Array:
    check_fits(f"{path}, array {name!r},", arrays[name].nbytes)
    with open_zip(path) as archive, _parsing(path), archive.open(f"{name}.npy") as file:
        array = npy_format.read_array(file, allow_pickle=False, max_header_size=MOST_NPY_HEADER_BYTES)
        file.read()  # the checksum is tested at the end
    return array


def _header(file: IO[bytes], size: int) -> Any:
    """An array of the declared type and shape, which takes no memory."""
    is_short = npy_format.read_magic(file) == (1, 0)
    start = file.tell()
    if (length := int.from_bytes(file.read(2 if is_short else 4), "little")) > MOST_NPY_HEADER_BYTES:
        raise ValueError(f"its header of {length:,} bytes is over the limit of {MOST_NPY_HEADER_BYTES:,}")
    file.seek(start)
    read = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
    try:
        shape, _, dtype = read(file, max_header_size=MOST_NPY_HEADER_BYTES)
    except Exception as error:  # of any type, and in the words of Python's own parser
        raise ValueError("its header does not describe an array") from error
    if not dtype.hasobject and max(1, math.prod(shape)) * dtype.itemsize > size - file.tell() and all(shape):
        raise ValueError(f"it declares {dtype}{list(shape)}, and holds {size - file.tell():,} bytes")
    return np.broadcast_to(np.empty((), dtype), shape)


@contextmanager
def _parsing(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (SeqfeatError, MemoryError):
        raise
    except Exception as error:  # NumPy's are of many types
        raise damaged(path, str(error)[:300]) from error
