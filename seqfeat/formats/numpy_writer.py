"""These classes write a .npy file, which holds all results side by side in one matrix."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from seqfeat.data.arrays import Array, allocate
from seqfeat.data.layout import Layout
from seqfeat.data.ragged import Values, numbers_of
from seqfeat.errors import RowError, UsageError


class NpyEncoder:
    """This encoder copies a chunk's results into one matrix, of their widest float type if they have any."""

    def __init__(self, layout: Layout, compression: str) -> None:
        if compression != "none":
            raise UsageError("a .npy file cannot be compressed. Leave out --compression.")
        for column in layout.results:
            if column.is_list:
                raise UsageError(
                    f"{column.name!r} has lists of any length, which a .npy matrix cannot hold. "
                    "Write .parquet or, in embed, use --last N --pad."
                )
        self._results = layout.results
        types = [np.dtype(column.dtype) for column in layout.results]
        self._dtype = np.result_type(*([dtype for dtype in types if dtype.kind == "f"] or types))
        self._width = sum(column.values_per_row for column in layout.results)

    def encode(self, kept: object, results: Sequence[Values]) -> Array:
        """Return the chunk's rows of the matrix. Kept columns are not written."""
        blocks = [numbers_of(values).reshape(len(values), -1) for values in results]
        for column, block in zip(self._results, blocks, strict=True):
            if block.dtype.kind == "i" and self._dtype.kind == "f":
                self._refuse_rounding(column.name, block)
        return np.concatenate(blocks, axis=1, out=allocate((len(blocks[0]), self._width), self._dtype))

    def _refuse_rounding(self, name: str, integers: Array) -> None:
        """Raise if the matrix's float type cannot hold all of `integers` exactly."""
        for place in (integers.argmax(), integers.argmin()):
            if abs(value := int(integers.flat[place])) > 2 ** (np.finfo(self._dtype).nmant + 1):
                cause = f"{name!r} is {value}, which {self._dtype} may round. Use a wider --dtype."
                raise RowError(int(place) // integers.shape[1], cause)

    def writer(self, file: BinaryIO) -> "NpyWriter":
        return NpyWriter(file, self._dtype, self._width)


class NpyWriter:
    """This writer appends rows to one .npy file, and at the end writes their number into its header."""

    def __init__(self, file: BinaryIO, dtype: np.dtype[Any], width: int) -> None:
        self._file, self._dtype, self._width = file, dtype, width
        self._rows = 0
        self._data_start = self._write_header()

    def append(self, encoded: Array) -> None:
        self._file.write(encoded.data)
        self._rows += len(encoded)

    def finish(self) -> None:
        self._file.seek(0)
        data_start = self._write_header()
        assert data_start == self._data_start, "NumPy pads the header so that the row count can grow"

    def _write_header(self) -> int:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, self._width)}
        np.lib.format.write_array_header_1_0(self._file, header)
        return self._file.tell()
