"""This module presents batches that are in memory as a file of rows."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Self

import pyarrow as pa

from seqfeat.data.ragged import leaf_count
from seqfeat.data.span import Reader, Span, as_encoded


class MemoryReader(Reader):
    """A `MemoryReader` has all its rows in one span. It calls `batches` only when they are read."""

    def __init__(
        self, name: str, schema: pa.Schema, rows: int, batches: Callable[[], Iterable[pa.RecordBatch]]
    ) -> None:
        self.name, self.schema = name, schema
        self._rows, self._batches = rows, batches
        self._values = dict.fromkeys(schema.names, rows)

    @classmethod
    def of(cls, name: str, schema: pa.Schema, batches: Sequence[pa.RecordBatch]) -> Self:
        """Return a reader of batches that exist already, with their sizes measured."""
        reader = cls(name, schema, sum(batch.num_rows for batch in batches), lambda: batches)
        reader.is_one_batch = len(batches) == 1
        # A read-only buffer is taken to be a mapped file, which takes no memory.
        buffers = (buffer for batch in batches for column in batch.columns for buffer in column.buffers())
        reader.held_bytes = sum(buffer.size for buffer in buffers if buffer and buffer.is_mutable)
        for index, column in enumerate(schema.names):
            reader._values[column] = sum(leaf_count(batch.column(index)) for batch in batches)
        return reader

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return one span, or none if there are no rows."""

        def read(*_: object) -> Iterator[pa.RecordBatch]:
            return (batch.select(columns) for batch in self._batches())

        values = sum(self._values[name] for name in columns)
        return [Span(self.name, 0, self._rows, 8 * values, values, as_encoded(read))] if self._rows else []
