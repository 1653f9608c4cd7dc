"""What every format of rows provides."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

BATCH_ROWS = 4096  # for reads that no budget sizes
BATCH_BYTES = 8 << 20  # for those of them that go through every row
AS_WRITTEN = "\0"  # after a column's name: its text, where a type was only inferred

Place = tuple[str, int]  # a file, and a row in it


@dataclass(frozen=True)
class Span:
    """Consecutive rows of one file that can be decoded without the rest."""

    file: str
    first_row: int
    rows: int | None  # None where only reading tells
    size: int  # about how many bytes they decode to
    values: int  # and about how many numbers and strings, in lists or not
    read: Callable[[int, bool], Iterator[pa.RecordBatch]]  # (rows wanted per batch, whether to use threads)
    # A column's least and largest value, where the file says: text as bytes, and times in nanoseconds.
    extremes: Callable[[str], tuple[Any, Any] | None] = lambda name: None
    picked: Callable[[int], int] | None = None  # where rows are left out: which of all each is
    overhead: int = 0  # the bytes that its decoder holds, beside the batches

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Of about `BATCH_BYTES` each, decoded on the caller's thread."""
        return self.read(max(1, BATCH_BYTES * (self.rows or 1) // max(1, self.size)), False)

    def place(self, row: int, after: int = 0) -> Place:
        """Of a row in a batch that follows `after` rows."""
        return self.file, self.first_row + (self.picked(after + row) if self.picked else after + row)


class CsvInfo(NamedTuple):
    """Of delimited text, whose types are inferred."""

    has_header: bool
    separated: frozenset[str]  # the columns in which the list separator occurs
    has_decimal_commas: bool = False


class Reader(Protocol):
    name: str
    schema: pa.Schema
    typing: CsvInfo | None = None
    warnings: Sequence[str] = ()
    absent: Collection[str] = ()  # columns of the schema that no line has a key for
    row_groups: int | None = None  # of Parquet
    is_one_batch: bool = False
    held_bytes: int = 0  # of rows that it keeps in memory

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Their batches hold at least `columns`, which are all in the schema."""

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """Batches from the start, leaving them all to be read again."""
        for span in self.spans([column]):
            yield from span.read(BATCH_ROWS, False)
