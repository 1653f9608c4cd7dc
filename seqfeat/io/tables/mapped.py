"""Tables that are arrays on disk, and so can be memory-mapped: .npy and safetensors."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqfeat.arrays import BFLOAT16, Array, Texts, type_name, wide_integers
from seqfeat.errors import DataError
from seqfeat.io.rows import Rows
from seqfeat.io.tables.source import Kind, Stored

NAMELESS = "array"  # what a plain .npy file's one column is called
NPY_MAGIC = b"\x93NUMPY"
_SAFETENSORS_TYPES = {
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"{sign}{bits}": np.dtype(f"<{sign.lower()}{bits // 8}") for sign in "IU" for bits in (8, 16, 32, 64)},
    "BF16": BFLOAT16,
}


class MappedTable:
    rows: Rows | None = None

    def __init__(
        self, path: Path, arrays: dict[str, Array], unusable: dict[str, Stored] | None = None
    ) -> None:
        self.name, self.files, self._arrays = str(path), [path], arrays
        self.columns = {name: _describe(array) for name, array in arrays.items()} | (unusable or {})

    def blank(self, name: str) -> Array:
        return self._arrays[name][:0]

    def key_type(self, name: str) -> pa.DataType:
        dtype = self._arrays[name].dtype
        return pa.from_numpy_dtype(dtype.newbyteorder("=")) if dtype.kind in "iu" else pa.string()

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        matrices = [as_matrix(self._arrays[name]) for name in vectors]
        return None if key is None else _keys(self._arrays[key]), matrices


def as_matrix(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def open_npy(path: Path) -> MappedTable:
    """The fields of a structured array are its columns."""
    try:
        array = np.asarray(np.load(path, mmap_mode="r", allow_pickle=False))
    except Exception as error:  # NumPy lets its header parser's errors through, whatever their type
        raise DataError(f"cannot read {path}, which is damaged or holds Python objects: {error}") from error
    names = array.dtype.names
    return MappedTable(path, {name: array[name] for name in names} if names else {NAMELESS: array})


def is_safetensors(magic: bytes) -> bool:
    return magic[8:9] == b"{" and magic[4:8] == bytes(4)


def open_safetensors(path: Path) -> MappedTable:
    """Read here because the safetensors package copies each tensor, and gives NumPy no bfloat16."""
    file = np.asarray(np.memmap(path, np.uint8, "r"))
    data_start = 8 + int.from_bytes(file[:8].tobytes(), "little")
    arrays, unusable = {}, {}
    try:
        if data_start > len(file):
            raise ValueError("the header runs past the end of the file")
        header = json.loads(file[8:data_start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            dtype, shape, (start, end) = (
                _SAFETENSORS_TYPES.get(entry["dtype"]),
                entry["shape"],
                entry["data_offsets"],
            )
            if dtype is None:
                unusable[name] = Stored(Kind.OTHER, f"{entry['dtype']}{shape}")
            elif 0 <= start <= start + math.prod(shape) * dtype.itemsize == end <= len(file) - data_start:
                arrays[name] = file[data_start + start : data_start + end].view(dtype).reshape(shape)
            else:
                raise ValueError(f"tensor {name!r} does not lie where the header says")
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise DataError(f"cannot read {path}, which may be damaged or cut short: {error}") from error
    return MappedTable(path, arrays, unusable)


def _describe(array: Array) -> Stored:
    kind = Kind.OTHER
    if (array.dtype.kind == "f" and array.itemsize <= 8) or array.dtype == BFLOAT16:
        kind = {0: Kind.OTHER, 1: Kind.FLOATS, 2: Kind.VECTORS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind in "iu":
        kind = {0: Kind.OTHER, 1: Kind.INTEGERS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind == "b":
        kind = {0: Kind.OTHER, 1: Kind.BOOLEANS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind in "US" and array.ndim == 1:
        kind = Kind.TEXTS
    return Stored(kind, f"{type_name(array.dtype)}{list(array.shape)}", len(array) if array.ndim else 0)


def _keys(array: Array) -> Array | Texts:
    return wide_integers(array) if array.dtype.kind in "iu" else Texts.of(array.tolist())
