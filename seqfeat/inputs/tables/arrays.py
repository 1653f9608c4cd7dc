"""This module presents a file of named arrays, such as .npy, .npz or safetensors, as a table."""

import math
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import (
    BFLOAT16,
    Array,
    Texts,
    as_numpy,
    contiguous,
    to_arrow,
    type_name,
    valid_mask,
    wide_integers,
    widen_bfloat16,
)
from seqfeat.data.whole_numbers import whole_numbers
from seqfeat.errors import RowError, in_column
from seqfeat.formats.registry import NamedArrays
from seqfeat.inputs.tables.source import Kind, Stored, TableSource
from seqfeat.storage.files import File
from seqfeat.storage.limits import check_width


class ArrayTable(TableSource):
    """An `ArrayTable` has a column for each array of a file. `arrays` holds their stand-ins, with no data."""

    def __init__(self, path: File, file: NamedArrays) -> None:
        self.name, self.files = str(path), [path]
        self.arrays, self.load, self.is_mapped = file.stand_ins, file.load, file.is_mapped
        self.columns = {name: _describe(array) for name, array in self.arrays.items()}
        self.columns |= {name: Stored(Kind.OTHER, type_) for name, type_ in file.unsupported.items()}

    def blank(self, name: str) -> Array:
        check_width(self.name, math.prod(self.arrays[name].shape[1:]))
        return self.arrays[name][:0]

    def key_type(self, name: str) -> pa.DataType:
        dtype = self.arrays[name].dtype
        if dtype.kind in "iu":
            return pa.from_numpy_dtype(dtype.newbyteorder("="))
        return pa.string() if dtype.kind in "US" else pa.int64()

    def has_fractions(self, name: str) -> bool:
        values = widen_bfloat16(self.load(name))
        return bool((values[np.isfinite(values)] % 1).any())

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        """Load the keys and the vectors. An error in a key names the file and the row."""
        matrices = [as_matrix(self.load(name)) for name in vectors]
        try:
            with in_column(key or ""):
                return None if key is None else _as_keys(self.load(key), self.name), matrices
        except RowError as error:
            raise error.located(self.name, error.row) from error


def as_matrix(array: Array) -> Array:
    """Flatten all axes of `array` but the first."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _describe(array: Array) -> Stored:
    """Return what an array can serve as, by its type and its number of axes."""
    kind, rows = Kind.OTHER, len(array) if array.ndim else 0
    if array.dtype.hasobject:
        return Stored(Kind.PICKLED, "Python objects, which are never unpickled", rows)
    if (array.dtype.kind == "f" and array.itemsize <= 8) or array.dtype == BFLOAT16:
        kind = {0: Kind.OTHER, 1: Kind.FLOATS, 2: Kind.VECTORS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind in "iu":
        kind = {0: Kind.OTHER, 1: Kind.INTEGERS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind == "b":
        kind = {0: Kind.OTHER, 1: Kind.BOOLEANS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind in "US" and array.ndim == 1:
        kind = Kind.TEXTS
    return Stored(kind, f"{type_name(array.dtype)}{list(array.shape)}", rows)


def _as_keys(array: Array, file: str) -> Array | Texts:
    """Convert an array to integer or string keys. Floats must be whole numbers."""
    if array.dtype.kind in "iu":
        return wide_integers(array)
    if array.dtype.kind in "US":
        return Texts.of_numpy(array, file)
    if array.dtype == BFLOAT16:
        raise RowError(0, "bfloat16 rounds ids, so it cannot hold keys.")
    keys = whole_numbers(to_arrow(contiguous(array, array.dtype.newbyteorder("="))))
    if keys.null_count:
        raise RowError(int(valid_mask(keys).argmin()), "a key is NaN.")
    return as_numpy(keys)
