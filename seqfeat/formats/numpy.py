"""This module reads NumPy's .npy and .npz as tables or edges, and writes .npy. It never unpickles."""

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy_format

from seqfeat.data.arrays import Array, Texts, contiguous, to_arrow
from seqfeat.data.layout import ArrowColumn, Concatenation, Layout, Writer
from seqfeat.data.names import numbered
from seqfeat.data.ragged import Values
from seqfeat.errors import DataError, SeqfeatError, UsageError, listed
from seqfeat.formats import sparse
from seqfeat.formats.detect import pickle_error
from seqfeat.formats.registry import NAMELESS, NamedArrays
from seqfeat.storage.appender import Appender
from seqfeat.storage.compression import damaged, members, open_zip
from seqfeat.storage.files import File, mapped
from seqfeat.storage.limits import MAX_NPY_HEADER_BYTES, check_fits


def open_npy(path: File, options: object = None) -> NamedArrays:
    """Open a .npy file as a table. Each field of a structured array counts as an array."""
    stand_in, order, load = _map_npy(path)
    if names := stand_in.dtype.names:
        return NamedArrays({name: stand_in[name] for name in names}, lambda name: load()[name])
    is_mapped = stand_in.dtype.isnative and order == "C"
    return NamedArrays({NAMELESS: stand_in}, lambda _: load(), is_mapped)


def open_npz(path: File, options: object = None) -> NamedArrays:
    """Open a .npz file as a table."""
    if sparse.is_sparse(file := _open_arrays(path)):
        raise DataError(f"{path} is a sparse matrix of SciPy. For a table, numpy.save its .toarray().")
    return file


def _open_arrays(path: File) -> NamedArrays:
    """Open a .npz file. An array is decompressed only when it is loaded."""
    usable: dict[str, Array] = {}
    pickled: dict[str, Array] = {}
    with open_zip(path) as archive, _parsing(path):
        for member in members(archive):
            with archive.open(member) as file:
                stand_in, _ = _read_header(file, archive.getinfo(member).file_size)
            (pickled if stand_in.dtype.hasobject else usable)[member.removesuffix(".npy")] = stand_in

    def load(name: str) -> Array:
        check_fits(f"{path}, array {name!r},", usable[name].nbytes)
        with open_zip(path) as archive, _parsing(path), archive.open(f"{name}.npy") as file:
            array = npy_format.read_array(file, allow_pickle=False, max_header_size=MAX_NPY_HEADER_BYTES)
            file.read()  # the checksum is tested at the end
        return array

    return NamedArrays(usable | pickled, load)


def read_npy_edges(path: File) -> pa.RecordBatch:
    _, _, load = _map_npy(path)
    return _as_edges(path, load())


def read_npz_edges(path: File) -> pa.RecordBatch:
    """Read edges from a sparse matrix, from the array that PyG calls 'edge_index', or from the only one."""
    if sparse.is_sparse(file := _open_arrays(path)):
        return pa.record_batch(
            {name: _edge_column(path, each) for name, each in sparse.edges(path, file).items()}
        )
    names = [name for name, stand_in in file.stand_ins.items() if not stand_in.dtype.hasobject]
    if "edge_index" not in names and len(names) != 1:
        found = listed(file.stand_ins)
        raise DataError(f"{path} holds {found}. Edges need one array, or one named 'edge_index'.")
    return _as_edges(path, file.load("edge_index" if "edge_index" in names else names[0]))


def _as_edges(path: File, array: Array) -> pa.RecordBatch:
    """Return the columns of an edge list that is two rows, two columns, or a structured array."""
    if array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names if array[name].ndim == 1}
    elif array.ndim != 2 or 2 not in array.shape:
        raise DataError(f"{path} has the shape {array.shape}, and edges need (2, E) or (E, 2).")
    elif array.shape == (2, 2) and array[0, 1] != array[1, 0]:
        # Either shape could be meant, so --src and --dst must choose.
        columns = {"row0": array[0], "row1": array[1], numbered(0): array[:, 0], numbered(1): array[:, 1]}
    else:
        columns = dict(zip(("src", "dst"), array if len(array) == 2 else array.T, strict=True))
    return pa.record_batch({name: _edge_column(path, values) for name, values in columns.items()})


def _edge_column(path: File, values: Array) -> pa.Array:
    """Convert one column of an edge list to Arrow."""
    if values.dtype.kind in "US":
        return Texts.of_numpy(values, str(path)).to_arrow()
    if values.dtype.kind not in "iuf" or values.itemsize > 8:
        raise DataError(f"{path} holds {values.dtype}, and edges need numbers or strings.")
    return to_arrow(contiguous(values, values.dtype.newbyteorder("=")))


def _map_npy(path: File) -> tuple[Array, str, Callable[[], Array]]:
    """Return the stand-in and the order of a .npy file's array, and a function that memory-maps it."""
    with _parsing(path), path.open("rb") as file:
        stand_in, order = _read_header(file, path.stat().st_size)
        start = file.tell()
    if stand_in.dtype.hasobject:
        raise pickle_error(path, b"")

    @functools.cache
    def load() -> Array:
        with _parsing(path):
            return np.ndarray(stand_in.shape, stand_in.dtype, mapped(path), start, order=order)

    return stand_in, order, load


def _read_header(file: IO[bytes], size: int) -> tuple[Array, Literal["C", "F"]]:
    """Return a stand-in of the declared type and shape, which takes no memory, and the array's order."""
    is_short = (version := npy_format.read_magic(file)) == (1, 0)
    start = file.tell()
    if (length := int.from_bytes(file.read(2 if is_short else 4), "little")) > MAX_NPY_HEADER_BYTES:
        raise ValueError(f"its header of {length:,} bytes is over the limit of {MAX_NPY_HEADER_BYTES:,}")
    file.seek(start)
    read = npy_format.read_array_header_1_0 if is_short else npy_format.read_array_header_2_0
    try:
        shape, is_fortran, dtype = read(file, max_header_size=MAX_NPY_HEADER_BYTES)
    except Exception as error:  # of any type, and in the words of Python's own parser
        raise ValueError("its header does not describe an array") from error
    if version == (3, 0) and dtype.names:  # whose names are UTF-8, and were just read as Latin-1
        dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    if not dtype.hasobject and max(1, math.prod(shape)) * dtype.itemsize > size - file.tell() and all(shape):
        raise ValueError(f"it declares {dtype}{list(shape)}, and holds {size - file.tell():,} bytes")
    return np.broadcast_to(np.empty((), dtype), shape), "F" if is_fortran else "C"


@contextmanager
def _parsing(path: File) -> Iterator[None]:
    """Silence NumPy's warnings, and report its errors, which are of many types, as damage to the file."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (SeqfeatError, MemoryError):
        raise
    except Exception as error:
        raise damaged(path, str(error)[:300]) from error


class NpyEncoder:
    """This encoder puts all results side by side in one matrix. The widest float type, if any, is used."""

    def __init__(self, layout: Layout, compression: str) -> None:
        if compression != "none":
            raise UsageError("a .npy file cannot be compressed. Leave out --compression.")
        for column in layout.results:
            if isinstance(column, ArrowColumn) and not column.is_list:
                raise UsageError(
                    f"{column.name!r} holds {column.dtype}, which a .npy output cannot. Write .parquet."
                )
            if column.is_list:
                raise UsageError(
                    f"{column.name!r} has lists of any length, which a .npy matrix cannot hold. "
                    "Write .parquet or, in embed and history, use --last N --pad."
                )
        self._matrix = Concatenation.of("the matrix", layout.results)

    def encode(self, kept: object, results: Sequence[Values]) -> Array:
        """Return the chunk's rows of the matrix. Kept columns are not written."""
        return self._matrix.joined(results)

    def writer(self, file: BinaryIO) -> "NpyWriter":
        return NpyWriter(file, np.dtype(self._matrix.dtype), self._matrix.values_per_row)


class NpyWriter(Writer):
    """This writer appends rows to one .npy file, and at the end writes their number into its header."""

    def __init__(self, file: BinaryIO, dtype: np.dtype[Any], width: int) -> None:
        self._file, self._dtype, self._width = file, dtype, width
        self._rows = 0
        self._data_start = self._write_header()
        file.flush()
        self._appender = Appender(file, self._data_start)

    def append(self, encoded: Array) -> None:
        self._appender.append([encoded.reshape(-1).view(np.uint8).data])
        self._rows += len(encoded)

    def reserve(self, encoded: Array) -> Callable[[], None] | None:
        if fill := self._appender.reserve([encoded.reshape(-1).view(np.uint8).data]):
            self._rows += len(encoded)
        return fill

    def finish(self) -> None:
        self._file.seek(0)
        data_start = self._write_header()
        assert data_start == self._data_start, "NumPy pads the header so that the row count can grow"

    def _write_header(self) -> int:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, self._width)}
        npy_format.write_array_header_1_0(self._file, header)
        return self._file.tell()
