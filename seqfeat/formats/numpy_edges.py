"""Edges as a NumPy array: PyG's two rows, two columns, or the fields of a structured array."""

import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, contiguous, to_arrow
from seqfeat.data.names import numbered
from seqfeat.errors import DataError, listed
from seqfeat.formats.memory import MemoryReader
from seqfeat.formats.numpy_reader import load_npy, open_npz
from seqfeat.formats.registry import FileFormat
from seqfeat.inputs.dataset import Dataset
from seqfeat.storage.files import File


def read_array(path: File, format_: FileFormat) -> Dataset:
    array = load_npy(path) if format_ == FileFormat.NPY else _only_array(path)
    if array.dtype.names and array.ndim == 1:
        columns = {name: array[name] for name in array.dtype.names if array[name].ndim == 1}
    elif array.ndim != 2 or 2 not in array.shape:
        raise DataError(f"{path} has the shape {array.shape}, and edges need (2, E) or (E, 2).")
    elif array.shape == (2, 2) and array[0, 1] != array[1, 0]:
        # Either shape could be meant, so --src and --dst must choose.
        columns = {"row0": array[0], "row1": array[1], numbered(0): array[:, 0], numbered(1): array[:, 1]}
    else:
        columns = dict(zip(("src", "dst"), array if len(array) == 2 else array.T, strict=True))
    batch = pa.record_batch({name: _column(path, values) for name, values in columns.items()})
    return Dataset.of_file(path, format_.value, MemoryReader.of(str(path), batch.schema, [batch]))


def _only_array(path: File) -> Array:
    file = open_npz(path)
    names = ["edge_index"] if "edge_index" in file.arrays else list(file.arrays)
    if len(names) != 1:
        raise DataError(
            f"{path} holds {listed(file.columns)}. Edges need one array, or one named 'edge_index'."
        )
    return file.load(names[0])


def _column(path: File, values: Array) -> pa.Array:
    if values.dtype.kind in "US":
        return Texts.of_numpy(values, str(path)).to_arrow()
    if values.dtype.kind not in "iuf" or values.itemsize > 8:
        raise DataError(f"{path} holds {values.dtype}, and edges need numbers or strings.")
    return to_arrow(contiguous(values, values.dtype.newbyteorder("=")))
