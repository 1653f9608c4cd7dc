"""Cuts and merges the input into chunks of about one size, counting the results that they will make."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import pyarrow as pa

from seqfeat.data.span import Span
from seqfeat.errors import DataError, RowError, shown_size
from seqfeat.plan.budget import Budget
from seqfeat.run.pipeline import Task


class Piece(NamedTuple):
    span: Span
    first_row: int  # in the span
    batch: pa.RecordBatch


@dataclass(frozen=True)
class Chunk:
    pieces: list[Piece]
    position: int  # of its first row among all, where the spans before it know their rows

    def table(self) -> pa.Table:
        return pa.Table.from_batches([piece.batch for piece in self.pieces])

    def locate(self, error: RowError) -> DataError:
        row = error.row
        for piece in self.pieces:
            if row < piece.batch.num_rows:
                break
            row -= piece.batch.num_rows
        return error.located(*piece.span.place(row, piece.first_row))


def rows_in(spans: Iterable[Span]) -> int | None:
    """None where only reading tells."""
    counts = [span.rows for span in spans]
    return None if None in counts else sum(filter(None, counts))


def size_with_results(spans: Iterable[Span], result_row_bytes: int) -> int:
    return sum(span.size + (span.rows or 0) * result_row_bytes for span in spans)


class Chunker:
    def __init__(
        self,
        parts: Sequence[Sequence[Span]],
        result_row_bytes: int,
        list_bytes: Callable[[pa.RecordBatch], int],
        position_of: Callable[[Span], int],
        budget: Budget,
    ) -> None:
        """`parts` holds the spans of each part of the output.

        `list_bytes` is what a batch's results take that are lists. The spans' sizes already allow for those.
        """
        self._result_row_bytes, self._list_bytes, self.budget = result_row_bytes, list_bytes, budget
        self._position_of = position_of
        self._runs = [self._merge_small(spans) for spans in parts]
        self.rows = rows_in(chain.from_iterable(parts))

    def tasks(self) -> list[Task[Chunk]]:
        """Neighbouring parts take turns, because only one thread at a time can write to a file."""
        threads = self.budget.threads
        has_spare_threads = sum(map(len, self._runs)) < threads
        by_part = [
            [Task(part, self._chunks(run, has_spare_threads)) for run in runs]
            for part, runs in enumerate(self._runs)
        ]
        neighbours = (by_part[first : first + threads] for first in range(0, len(by_part), threads))
        return [task for parts in neighbours for turn in zip_longest(*parts) for task in turn if task]

    def _size(self, span: Span) -> int:
        return size_with_results([span], self._result_row_bytes)

    def _merge_small(self, spans: Sequence[Span]) -> list[list[Span]]:
        """At least one run, so that a part with no rows is written too."""
        runs: list[list[Span]] = [[]]
        size = 0
        for span in spans:
            if runs[-1] and size + self._size(span) > self.budget.chunk_bytes:
                runs.append([])
                size = 0
            runs[-1].append(span)
            size += self._size(span)
        return runs

    def _chunks(self, spans: Sequence[Span], threaded: bool) -> Iterator[Chunk]:
        pieces: list[Piece] = []
        held, position = 0.0, self._position_of(spans[0]) if spans else 0
        for span in spans:
            for piece, size in self._pieces(span, threaded):
                pieces.append(piece)
                held += size
                if held >= self.budget.chunk_bytes / 2:
                    yield Chunk(pieces, position)
                    position += sum(piece.batch.num_rows for piece in pieces)
                    pieces, held = [], 0
        if pieces:
            yield Chunk(pieces, position)

    def _pieces(self, span: Span, threaded: bool) -> Iterator[tuple[Piece, float]]:
        limit = self.budget.chunk_bytes
        first_row = 0
        for batch in span.read(_equal_share(span.rows or 1, self._size(span), limit), threaded):
            size = int(batch.get_total_buffer_size())  # quick, but takes in all that the batch is a slice of
            size = _own_bytes(batch, size) if size > limit else size
            yield from self._within_limit(Piece(span, first_row, batch), size)
            first_row += batch.num_rows

    def _within_limit(self, piece: Piece, own_bytes: int) -> Iterator[tuple[Piece, float]]:
        """Arrow batches come in any size, Parquet's were sized by an estimate, and rows differ in length."""
        (span, first_row, batch), budget = piece, self.budget
        rows = batch.num_rows
        size = own_bytes + rows * self._result_row_bytes + self._list_bytes(batch)
        if rows == 1 and not budget.has_room_for(size):
            cause = f"this row and its results take {shown_size(size)}. {budget.shortfall(size)}"
            raise RowError(0, cause).located(*span.place(0, first_row))
        if rows <= 1 or size <= 2 * budget.chunk_bytes:
            yield from [(piece, size)] * bool(rows)
            return
        step = _equal_share(rows, size, budget.chunk_bytes)
        for start in range(0, rows, step):
            some = batch.slice(start, step)
            size = _own_bytes(some, own_bytes * some.num_rows // rows)
            yield from self._within_limit(Piece(span, first_row + start, some), size)


def _own_bytes(batch: pa.RecordBatch, guess: int) -> int:
    """Without dictionaries, which no cut makes smaller."""
    try:
        return int(batch.nbytes - batch.slice(0, 0).nbytes)
    except pa.ArrowException:  # not every type can be measured
        return guess


def _equal_share(rows: int, size: int, limit: int) -> int:
    """Rows per batch, for the fewest equal batches that are each within `limit`."""
    return max(1, math.ceil(rows / max(1, math.ceil(size / max(1, limit)))))
