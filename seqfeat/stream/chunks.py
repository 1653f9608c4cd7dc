"""Cuts and merges the input into chunks of about one size, counting the results that they will make."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, zip_longest

import pyarrow as pa

from seqfeat.errors import DataError, RowError
from seqfeat.io.rows import Span
from seqfeat.stream.budget import Budget
from seqfeat.stream.pipeline import Task


@dataclass(frozen=True)
class Piece:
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


class Chunker:
    def __init__(
        self,
        parts: Sequence[Sequence[Span]],
        result_row_bytes: int,
        list_bytes: Callable[[pa.RecordBatch], int],
        budget: Budget,
    ) -> None:
        """`parts` holds the spans of each part of the output.

        `list_bytes` is what a batch's results take that are lists. The spans' sizes already allow for those.
        """
        self._result_row_bytes, self._list_bytes, self._budget = result_row_bytes, list_bytes, budget
        self._runs = [self._merge_small(spans) for spans in parts]
        spans = list(chain.from_iterable(parts))
        self.rows = (
            None if any(span.rows is None for span in spans) else sum(span.rows or 0 for span in spans)
        )
        self.expected_chunks = max(1, math.ceil(sum(map(self._size, spans)) / budget.chunk_bytes))

    def tasks(self) -> list[Task[Chunk]]:
        """Neighbouring parts take turns, because only one thread at a time can write to a file."""
        threads = self._budget.threads
        has_spare_threads = sum(map(len, self._runs)) < threads
        counts = (sum(span.rows or 0 for span in run) for runs in self._runs for run in runs)
        positions = accumulate(counts, initial=0)
        by_part = [
            [Task(part, self._chunks(run, next(positions), has_spare_threads)) for run in runs]
            for part, runs in enumerate(self._runs)
        ]
        neighbours = (by_part[first : first + threads] for first in range(0, len(by_part), threads))
        return [task for parts in neighbours for turn in zip_longest(*parts) for task in turn if task]

    def _size(self, span: Span) -> int:
        return span.size + (span.rows or 0) * self._result_row_bytes

    def _merge_small(self, spans: Sequence[Span]) -> list[list[Span]]:
        """At least one run, so that a part with no rows is written too."""
        runs: list[list[Span]] = [[]]
        size = 0
        for span in spans:
            if runs[-1] and size + self._size(span) > self._budget.chunk_bytes:
                runs.append([])
                size = 0
            runs[-1].append(span)
            size += self._size(span)
        return runs

    def _chunks(self, spans: Sequence[Span], position: int, threaded: bool) -> Iterator[Chunk]:
        pieces: list[Piece] = []
        held = 0.0
        for span in spans:
            for piece, size in self._pieces(span, threaded):
                pieces.append(piece)
                held += size
                if held >= self._budget.chunk_bytes / 2:
                    yield Chunk(pieces, position)
                    position += sum(piece.batch.num_rows for piece in pieces)
                    pieces, held = [], 0
        if pieces:
            yield Chunk(pieces, position)

    def _pieces(self, span: Span, threaded: bool) -> Iterator[tuple[Piece, float]]:
        limit = self._budget.chunk_bytes
        first_row = 0
        for batch in span.read(_equal_share(span.rows or 1, self._size(span), limit), threaded):
            rows = batch.num_rows
            size = _own_bytes(batch, limit) + rows * self._result_row_bytes + self._list_bytes(batch)
            # Arrow batches come in any size, and Parquet's were sized by an estimate.
            step = _equal_share(rows, size, limit if size > 2 * limit else size)
            for start in range(0, rows, step):
                piece = batch.slice(start, step)
                yield Piece(span, first_row + start, piece), size * piece.num_rows / rows
            first_row += rows


def _own_bytes(batch: pa.RecordBatch, limit: int) -> int:
    """The quick count takes in the whole of any buffer that the batch is a slice of."""
    if batch.get_total_buffer_size() > limit:
        with contextlib.suppress(pa.ArrowException):  # not every type can be measured
            return int(batch.nbytes)
    return int(batch.get_total_buffer_size())


def _equal_share(rows: int, size: int, limit: int) -> int:
    """Rows per batch, for the fewest equal batches that are each within `limit`."""
    return max(1, math.ceil(rows / max(1, math.ceil(size / max(1, limit)))))
