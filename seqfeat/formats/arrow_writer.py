"""These classes write Arrow IPC: a file, or a stream for a pipe."""

from collections.abc import Sequence
from typing import BinaryIO

import pyarrow as pa

from seqfeat.data.arrays import map_leaves
from seqfeat.data.layout import Layout, conform
from seqfeat.data.ragged import Values
from seqfeat.errors import UsageError


class ArrowEncoder:
    """This encoder turns a chunk into an Arrow table, which shares the memory of the results."""

    def __init__(self, layout: Layout, compression: str, is_stream: bool) -> None:
        if compression == "snappy":
            raise UsageError("Arrow output has no snappy. Use --compression zstd or none.")
        # A file holds one dictionary per column, and each chunk has its own.
        kept = layout.kept if is_stream else [map_leaves(field, _without_dictionary) for field in layout.kept]
        self._kept_schema = pa.schema(kept)
        self._layout = Layout(tuple(kept), layout.results)
        self._options = pa.ipc.IpcWriteOptions(compression=None if compression == "none" else compression)
        self._open = pa.ipc.new_stream if is_stream else pa.ipc.new_file

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> pa.Table:
        return self._layout.table(conform(kept, self._kept_schema), results)

    def writer(self, file: BinaryIO) -> "ArrowWriter":
        return ArrowWriter(self._open(file, self._layout.schema, options=self._options))


class ArrowWriter:
    """This writer appends tables to one Arrow file or stream."""

    def __init__(self, writer: pa.ipc.RecordBatchStreamWriter) -> None:
        self._writer = writer

    def append(self, encoded: pa.Table) -> None:
        self._writer.write_table(encoded)

    def finish(self) -> None:
        self._writer.close()


def _without_dictionary(type_: pa.DataType) -> pa.DataType:
    return type_.value_type if pa.types.is_dictionary(type_) else type_
