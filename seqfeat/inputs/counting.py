"""These functions count the rows of Arrow input, whose spans do not know how many they have."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from seqfeat.context import room_for_parsed_rows
from seqfeat.data.span import Reader, Span
from seqfeat.formats.arrow import MemoryReader, PipeReader
from seqfeat.storage.compression import reading


def knows_rows(reader: Reader) -> bool:
    return all(span.rows is not None for span in reader.spans([]))


def counted_reader(reader: Reader) -> Reader:
    """Return a reader of the same rows that knows their number. It holds them if they are few, or mapped."""
    if knows_rows(reader):
        return reader
    batches, room = [], room_for_parsed_rows()
    for batch in batches_of(reader):
        batches.append(batch)
        room -= MemoryReader.of(reader.name, reader.schema, [batch]).held_bytes
        if room < 0 and not isinstance(reader, PipeReader):
            batches.clear()
            return RecountedReader(reader)
    return MemoryReader.of(reader.name, reader.schema, batches)


class RecountedReader(Reader):
    """This reader goes through a file once to count its rows, and holds none of them."""

    def __init__(self, reader: Reader) -> None:
        self.name, self.schema, self._reader = reader.name, reader.schema, reader
        self._rows = self._bytes = 0
        for batch in batches_of(reader):
            self._rows += batch.num_rows
            self._bytes += batch.get_total_buffer_size()

    def spans(self, columns: Sequence[str]) -> list[Span]:
        (span,), size = self._reader.spans(columns), self._bytes * len(columns) // max(1, len(self.schema))
        return [replace(span, rows=self._rows, size=size, values=size // 8)] if self._rows else []


def batches_of(reader: Reader) -> Iterator[pa.RecordBatch]:
    with reading(reader.name):
        for span in reader.spans(reader.schema.names):
            yield from span.read(threaded=True)
