"""Arrow IPC output: a file, or a stream for a pipe."""

from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array, map_leaves, to_arrow
from seqfeat.errors import UsageError
from seqfeat.io.formats.layout import Layout, conform


class ArrowFormat:
    def __init__(self, layout: Layout, compression: str, is_stream: bool) -> None:
        if compression == "snappy":
            raise UsageError("Arrow output has no snappy. Use --compression zstd or none.")
        # A file holds one dictionary per column, and each chunk has its own.
        kept = layout.kept if is_stream else [map_leaves(field, _without_dictionary) for field in layout.kept]
        self._kept_schema = pa.schema(kept)
        self._types = [column.field.type for column in layout.results]
        self._schema = Layout(tuple(kept), layout.results).schema
        self._options = pa.ipc.IpcWriteOptions(compression=None if compression == "none" else compression)
        self._open = pa.ipc.new_stream if is_stream else pa.ipc.new_file

    def encode(self, kept: pa.Table, results: Sequence[Array]) -> pa.Table:
        columns = conform(kept, self._kept_schema).columns
        for type_, values in zip(self._types, results, strict=True):
            flat = to_arrow(np.ascontiguousarray(values))
            is_dense = pa.types.is_fixed_size_list(type_)
            columns.append(pa.FixedSizeListArray.from_arrays(flat, type=type_) if is_dense else flat)
        return pa.Table.from_arrays(columns, schema=self._schema)

    def writer(self, file: BinaryIO) -> "ArrowWriter":
        return ArrowWriter(self._open(file, self._schema, options=self._options))


class ArrowWriter:
    def __init__(self, writer: pa.ipc.RecordBatchStreamWriter) -> None:
        self._writer = writer

    def append(self, encoded: pa.Table) -> None:
        self._writer.write_table(encoded)

    def finish(self) -> None:
        self._writer.close()


def _without_dictionary(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_
