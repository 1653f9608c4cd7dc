""".npy output: all results side by side in one matrix."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np

from seqfeat.arrays import Array, allocate
from seqfeat.errors import RowError, UsageError
from seqfeat.io.formats.layout import Layout


class NpyFormat:
    def __init__(self, layout: Layout, compression: str) -> None:
        if compression != "none":
            raise UsageError("a .npy file cannot be compressed. Leave out --compression.")
        self._results = layout.results
        self._dtype = np.result_type(*(column.dtype for column in layout.results if column.dtype != "int64"))
        self._width = sum(column.values_per_row for column in layout.results)

    def encode(self, kept: object, results: Sequence[Array]) -> Array:
        largest_exact = 2 ** (np.finfo(self._dtype).nmant + 1)
        for column, values in zip(self._results, results, strict=True):
            if column.dtype == "int64" and values.max() > largest_exact:
                cause = (
                    f"{column.name!r} is {values.max()}, which {self._dtype} may round. Use a wider --dtype."
                )
                raise RowError(int(values.argmax()), cause)
        matrix = allocate((len(results[0]), self._width), self._dtype)
        return np.concatenate([values.reshape(len(values), -1) for values in results], axis=1, out=matrix)

    def writer(self, file: BinaryIO) -> "NpyWriter":
        return NpyWriter(file, self._dtype, self._width)


class NpyWriter:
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
