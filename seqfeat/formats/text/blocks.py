"""What the formats of text share: a first reading of every block, which settles the columns' types."""

import functools
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

import pyarrow as pa

from seqfeat.data.span import Reader, Span, as_encoded
from seqfeat.errors import DataError, RowError
from seqfeat.formats.text.file import Block, TextFile, in_order, whole_lines
from seqfeat.storage.compression import reading

Finding = TypeVar("Finding")
_BYTES_PER_VALUE = 5  # of text, roughly


class _Extent(NamedTuple):
    offset: int
    length: int
    first_row: int
    rows: int
    held: pa.RecordBatch | None
    left_out: int = 0  # rows after those


class BlockReader(Reader, Generic[Finding]):
    def __init__(self, text: TextFile, start: int, holds_rows: bool) -> None:
        """With `holds_rows` the first reading is kept, for what would be read whole anyway."""
        self.name, self.text, self._start, self._holds_rows = text.name, text, start, holds_rows
        self._extents: list[_Extent] = []
        self._first_cells: pa.RecordBatch | None = None
        self.schema, self.rows = pa.schema([]), 0

    def whole(self, data: bytes) -> int:
        return whole_lines(data)

    def survey(self, data: bytes) -> tuple[pa.RecordBatch, Finding]:
        """A block's rows, in the types that suit that block. On any thread."""
        raise NotImplementedError

    def note(self, finding: Finding) -> None:
        raise NotImplementedError

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """In the schema's types, or in any that can be cast to those."""
        raise NotImplementedError

    def leave_out_last(self, rows: int) -> None:
        for index, extent in reversed(list(enumerate(self._extents))):
            own = min(rows, extent.rows)
            self._extents[index], rows = extent._replace(rows=extent.rows - own, left_out=own), rows - own

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Packed text cannot be entered in the middle."""
        runs = [[extent] for extent in self._extents] if self.text.is_seekable else [self._extents]
        spans = []
        for run in runs:
            if rows := sum(extent.rows for extent in run):
                values = sum(extent.length for extent in run) // _BYTES_PER_VALUE
                read = functools.partial(self._read, run, columns)
                spans.append(Span(self.name, run[0].first_row, rows, 8 * values, values, as_encoded(read)))
        return spans

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """The first block is kept, because each of hundreds of columns may be looked at."""
        if self._holds_rows or not self._extents:
            yield from super().peek(column)
            return
        if self._first_cells is None:
            self._first_cells = next(self._read(self._extents[:1], self.schema.names, 0, False))
        yield self._first_cells
        later = self._read(self._extents, [column], 0, False)
        yield from (batch for index, batch in enumerate(later) if index)

    def _read(
        self, extents: Sequence[_Extent], columns: Sequence[str], _: int, threaded: bool
    ) -> Iterator[pa.RecordBatch]:
        held = [
            each.held.select(columns).slice(0, each.rows)
            for each in extents
            if each.held is not None and self._serves(each.held, columns)
        ]
        if len(held) == len(extents):
            yield from held
            return
        if self.text.is_seekable:
            blocks = (self.text.block_at(extent.offset, extent.length) for extent in extents)
        else:
            blocks = (block.data for block in self.text.blocks(self._start, self.whole))

        def parse(data: bytes) -> pa.RecordBatch:
            return self.parse(self.text.checked(data), columns)

        batches = (
            (done.result() for _, done in in_order(parse, blocks))
            if (threaded or self._holds_rows) and len(extents) > 1
            else map(parse, blocks)
        )
        for extent in extents:
            try:
                batch = next(batches, None)
            except RowError as error:
                raise error.located(self.name, extent.first_row + error.row) from error
            if batch is None or batch.num_rows != extent.rows + extent.left_out:
                raise DataError(f"{self.name} changed while it was being read.")
            yield batch.slice(0, extent.rows)

    def _serves(self, held: pa.RecordBatch, columns: Sequence[str]) -> bool:
        """Whether a block's own types lose nothing that later blocks call for."""
        for name in columns:
            if (index := held.schema.get_field_index(name)) < 0:
                return False
            own, wanted = held.schema.field(index).type, self.schema.field(name).type
            if own not in (wanted, pa.null()) and (own, wanted) != (pa.int64(), pa.float64()):
                return False
        return True


def scan(readers: Sequence[BlockReader[Finding]]) -> None:
    def survey(work: tuple[BlockReader[Finding], Block]) -> tuple[pa.RecordBatch, Finding]:
        reader, block = work
        with reading(reader.name):
            return reader.survey(reader.text.checked(block.data))

    blocks = (
        (reader, block) for reader in readers for block in reader.text.blocks(reader._start, reader.whole)
    )
    for (reader, block), done in in_order(survey, blocks):
        try:
            batch, finding = done.result()
        except RowError as error:
            raise error.located(reader.name, reader.rows + error.row) from error
        reader.note(finding)
        held = batch if reader._holds_rows else None
        reader._extents.append(_Extent(block.offset, len(block.data), reader.rows, batch.num_rows, held))
        reader.held_bytes += 0 if held is None else held.get_total_buffer_size()
        reader.rows += batch.num_rows
