"""This module reads text in two passes: one settles the columns' types, and the other parses rows in them."""

import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

import pyarrow as pa

from seqfeat.data.span import Reader, Span, as_encoded
from seqfeat.errors import DataError, RowError
from seqfeat.formats.text.file import Block, TextFile, end_of_last_line, run_ahead
from seqfeat.storage.compression import reading

Finding = TypeVar("Finding")
_BYTES_PER_VALUE = 5  # of text, roughly


@dataclass
class _Extent:
    """An extent records where a block lies in its file, and which rows it holds."""

    offset: int
    length: int
    first_row: int
    rows: int
    held: pa.RecordBatch | None  # as the first pass parsed it
    dropped_rows: int = 0  # after `rows`


class BlockReader(Reader, Generic[Finding]):
    """This is the base of the readers of text. A `Finding` is what the first pass learns from one block."""

    def __init__(self, text: TextFile, start: int, holds_rows: bool) -> None:
        """Read from the offset `start`. With `holds_rows`, keep the first pass's batches in memory."""
        self.name, self.text, self._start, self._holds_rows = text.name, text, start, holds_rows
        self._extents: list[_Extent] = []
        self._first_batch: pa.RecordBatch | None = None
        self.schema, self.rows = pa.schema([]), 0

    @abstractmethod
    def examine(self, data: bytes) -> tuple[pa.RecordBatch, Finding]:
        """Parse a block in the types that suit it alone. This runs on any thread."""

    @abstractmethod
    def add_finding(self, finding: Finding) -> None:
        """Record what `examine` found. This is called for each block in order."""

    @abstractmethod
    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """Parse a block in the schema's types, or in any that can be cast to those."""

    def end_of_last_record(self, data: bytes) -> int:
        return end_of_last_line(data)

    def drop_last_rows(self, count: int) -> None:
        for extent in reversed(self._extents):
            extent.dropped_rows = min(count, extent.rows)
            extent.rows -= extent.dropped_rows
            count -= extent.dropped_rows

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return a span for each block, or a single one if the file can only be read from its start."""
        runs = [[extent] for extent in self._extents] if self.text.is_seekable else [self._extents]
        spans = []
        for run in runs:
            if rows := sum(extent.rows for extent in run):
                values = sum(extent.length for extent in run) // _BYTES_PER_VALUE
                read = functools.partial(self._read, run, columns)
                spans.append(Span(self.name, run[0].first_row, rows, 8 * values, values, as_encoded(read)))
        return spans

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """Read a column from the start. The first block is cached, as hundreds of columns may be sampled."""
        if self._holds_rows or not self._extents:
            yield from super().peek(column)
            return
        if self._first_batch is None:
            self._first_batch = next(self._read(self._extents[:1], self.schema.names, 0, False))
        yield self._first_batch
        yield from islice(self._read(self._extents, [column], 0, False), 1, None)

    def _read(
        self, extents: Sequence[_Extent], columns: Sequence[str], _: int, threaded: bool
    ) -> Iterator[pa.RecordBatch]:
        """Yield a batch for each extent: the held ones if they can be reused, or else parsed again."""
        held = [each.held[: each.rows] for each in extents if each.held is not None]
        if self._holds_rows and all(self._can_reuse(each.schema, name) for each in held for name in columns):
            yield from (batch.select(columns) for batch in held)
            return
        if self.text.is_seekable:
            blocks = (self.text.block_at(extent.offset, extent.length) for extent in extents)
        else:
            blocks = (block.data for block in self._blocks())

        def parse(data: bytes) -> pa.RecordBatch:
            return self.parse(self.text.checked(data), columns)

        batches: Iterator[pa.RecordBatch] = map(parse, blocks)
        if (threaded or self._holds_rows) and len(extents) > 1:
            batches = (done.result() for _, done in run_ahead(parse, blocks))
        for extent in extents:
            try:
                batch = next(batches, None)
            except RowError as error:
                raise error.located(self.name, extent.first_row + error.row) from error
            if batch is None or batch.num_rows != extent.rows + extent.dropped_rows:
                raise DataError(f"{self.name} changed while it was being read.")
            yield batch.slice(0, extent.rows)

    def _blocks(self) -> Iterator[Block]:
        return self.text.blocks(self._start, self.end_of_last_record)

    def _can_reuse(self, types: pa.Schema, name: str) -> bool:
        """Return True if a column that was parsed in `types` can be cast to the settled type with no loss."""
        if (index := types.get_field_index(name)) < 0:
            return False
        own, wanted = types.field(index).type, self.schema.field(name).type
        return own in (wanted, pa.null()) or (own, wanted) == (pa.int64(), pa.float64())


def run_first_pass(readers: Sequence[BlockReader[Finding]]) -> None:
    """Examine every block of every reader on all threads, and record its extent and finding."""

    def examine(work: tuple[BlockReader[Finding], Block]) -> tuple[pa.RecordBatch, Finding]:
        reader, block = work
        with reading(reader.name):
            return reader.examine(reader.text.checked(block.data))

    blocks = ((reader, block) for reader in readers for block in reader._blocks())
    for (reader, block), done in run_ahead(examine, blocks):
        try:
            batch, finding = done.result()
        except RowError as error:
            raise error.located(reader.name, reader.rows + error.row) from error
        reader.add_finding(finding)
        held = batch if reader._holds_rows else None
        reader._extents.append(_Extent(block.offset, len(block.data), reader.rows, batch.num_rows, held))
        reader.held_bytes += 0 if held is None else held.get_total_buffer_size()
        reader.rows += batch.num_rows
