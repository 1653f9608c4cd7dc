"""Rows leave a file in two steps: a `Reader` lists `Span`s, and each span is fetched as `Encoded` rows."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from seqfeat.context import parallel_map, thread_count
from seqfeat.data.arrays import Array
from seqfeat.frozen import Frozen

BATCH_BYTES = 8 << 20  # for reads that no budget sizes
AS_WRITTEN = "\0"  # after a column's name, asks for its text and not for the type that was inferred

Place = tuple[str, int]  # a file, and a row in it


class Pages(Protocol):
    """These are some rows of one column, still in the Parquet pages that store them."""

    @property
    def values(self) -> int:
        """Return the most values that the rows can hold."""

    @property
    def nbytes(self) -> int:
        """Return about how many bytes the rows decode to."""

    @property
    def is_for_gpu(self) -> bool:
        """Return whether they were fetched for a GPU to decode."""

    @property
    def buffers(self) -> Sequence[Array]:
        """Return the buffers that the pages lie in."""

    def to_arrow(self) -> pa.Array:
        """Decode the rows on the host."""


class GpuRequest(NamedTuple):
    """This asks a span to leave some columns as pages for a GPU to decode, where the format allows it."""

    columns: frozenset[str]
    lend: Callable[[int], Array]  # returns a buffer of so many bytes, from which a GPU can copy quickly


class Edit(Protocol):
    """An edit changes rows once they are decoded. Each kind is a plain record that can be inspected."""

    def apply(self, rows: pa.RecordBatch) -> pa.RecordBatch: ...

    def without(self, columns: Collection[str]) -> "Edit":
        """Return the same edit for rows that lack some columns."""


class Encoded(Frozen):
    """These are consecutive rows as fetched: some columns still as Parquet pages, and the others as Arrow."""

    rows: int  # that are left after the edits
    arrow: pa.RecordBatch
    pages: Mapping[str, Pages] = field(default_factory=dict)
    schema: pa.Schema = None  # of the columns of both kinds, where there are pages
    edits: tuple[Edit, ...] = ()

    @classmethod
    def of(cls, arrow: pa.RecordBatch) -> "Encoded":
        return cls(arrow.num_rows, arrow)

    def then(self, edit: Edit, rows: int | None = None) -> "Encoded":
        """Add an edit, which leaves `rows` rows or else all. With no pages to wait for, it is applied now."""
        if not self.pages:
            return Encoded.of(edit.apply(self.arrow))
        return replace(self, rows=self.rows if rows is None else rows, edits=(*self.edits, edit))

    def to_arrow(self, threads: int = 1, without: Collection[str] = ()) -> pa.RecordBatch:
        """Decode the pages on the host, and apply the edits. `without` names pages to leave out."""
        if not self.pages:
            return self.arrow
        pages = {name: each for name, each in self.pages.items() if name not in without}
        decoded = parallel_map(lambda each: each.to_arrow(), list(pages.values()), threads)
        by_name = dict(zip([*self.arrow.schema.names, *pages], self.arrow.columns + decoded, strict=True))
        rows = self.arrow  # which knows its number of rows, even with no column
        if by_name:
            fields = [each.with_type(by_name[each.name].type) for each in self.schema if each.name in by_name]
            rows = pa.RecordBatch.from_arrays(
                [by_name[each.name] for each in fields], schema=pa.schema(fields)
            )
        for edit in self.edits:
            rows = (edit.without(without) if without else edit).apply(rows)
        return rows


class BatchLimit(NamedTuple):
    """A batch should have up to `rows` rows, and fewer where those would decode to well over `nbytes`."""

    rows: int
    nbytes: int


SMALL_BATCHES = BatchLimit(4096, BATCH_BYTES)  # for reads that may stop early

# Reads rows in order. It is told how large a batch may be, whether it may use threads, and of any GPU.
Fetch = Callable[[BatchLimit, bool, GpuRequest | None], Iterator[Encoded]]


class Span(Frozen):
    """A span is consecutive rows of one file that can be read without the rest, such as a row group."""

    file: str
    first_row: int
    rows: int | None  # None if only reading them tells
    size: int  # about how many bytes they decode to
    values: int  # about how many numbers and strings they hold, in lists or not
    fetch: Fetch
    # Returns a column's minimum and maximum, if the file has them: text as bytes, and times in nanoseconds.
    extremes: Callable[[str], tuple[Any, Any] | None] = lambda name: None
    picked: Callable[[int], int] | None = None  # where rows are left out, returns each one's number among all
    overhead: int = 0  # the bytes that its reader holds, beside the rows that it has yielded

    def read(self, limit: BatchLimit | None = None, threaded: bool = False) -> Iterator[pa.RecordBatch]:
        """Fetch the rows and decode them on the host, by default about `BATCH_BYTES` at a time."""
        limit = limit or BatchLimit(max(1, BATCH_BYTES * (self.rows or 1) // max(1, self.size)), BATCH_BYTES)
        threads = thread_count() if threaded else 1
        return (each.to_arrow(threads) for each in self.fetch(limit, threaded, None))

    def place(self, row: int, after: int = 0) -> Place:
        """Return the place of `row`, which is counted from the span's row `after`."""
        return self.file, self.first_row + (self.picked(after + row) if self.picked else after + row)


def merge_small(spans: Sequence[Span], limit: int, size_of: Callable[[Span], int]) -> list[list[Span]]:
    """Join neighbouring spans into runs of up to `limit` bytes. With no spans, there is one empty run."""
    runs: list[list[Span]] = [[]]
    size = 0
    for span in spans:
        own = size_of(span)
        if runs[-1] and size + own > limit:
            runs.append([])
            size = 0
        runs[-1].append(span)
        size += own
    return runs


def equal_share(rows: int, size: int, limit: int) -> int:
    """Return the rows to take at a time, for the fewest equal steps that each stay within `limit`."""
    return max(1, math.ceil(rows / max(1, math.ceil(size / max(1, limit)))))


def as_encoded(read: Callable[..., Iterable[pa.RecordBatch]]) -> Fetch:
    """Turn a function that reads Arrow into a span's `fetch`, for the formats that have no pages."""
    return lambda limit, threaded, gpu: map(Encoded.of, read(limit, threaded))


class CsvInfo(NamedTuple):
    """This is what was found out about a file of delimited text, whose types are inferred."""

    has_header: bool
    separated: frozenset[str]  # the columns in which the list separator occurs
    has_decimal_commas: bool = False
    integers_with_na: frozenset[str] = frozenset()  # the columns that hold integers, and words such as NA
    floats_with_na: frozenset[str] = frozenset()  # likewise for any numbers


class Reader(Protocol):
    """A reader reads the rows of one file. Every format of rows implements it."""

    name: str
    schema: pa.Schema
    csv: CsvInfo | None = None
    absent: Collection[str] = ()  # columns of the schema that no line has a key for
    row_groups: int | None = None  # of Parquet
    is_one_batch: bool = False
    held_bytes: int = 0  # of rows that it keeps in memory

    def spans(self, columns: Sequence[str]) -> list[Span]:
        """Return the file's spans. Their rows hold at least `columns`, which are all in the schema."""

    def peek(self, column: str) -> Iterator[pa.RecordBatch]:
        """Read a column from the start, in such a way that it can all be read again."""
        for span in self.spans([column]):
            yield from span.read(SMALL_BATCHES)
