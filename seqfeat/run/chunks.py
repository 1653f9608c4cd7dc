"""The `Chunker` fetches spans, and cuts or merges them into chunks of about one size, results included."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, zip_longest
from typing import NamedTuple

import pyarrow as pa

from seqfeat.data.arrays import Array
from seqfeat.data.span import BatchLimit, Encoded, GpuRequest, Span, equal_share, merge_small
from seqfeat.errors import DataError, RowError, shown_size
from seqfeat.plan.budget import Budget
from seqfeat.plan.scan import Scan, rows_in
from seqfeat.run.pipeline import Task


class Fetched(NamedTuple):
    """These are rows as a span returned them, and where in the span they start."""

    span: Span
    first_row: int
    encoded: Encoded

    def decoded(self, threads: int) -> "Fetched":
        return self._replace(encoded=Encoded.of(self.encoded.to_arrow(threads)))

    def result_bytes(self, scan: Scan) -> int:
        return scan.result_bytes(self.encoded, scan.position_of(self.span) + self.first_row)


@dataclass
class Chunk:
    """A chunk is the consecutive rows that one thread takes through all five steps."""

    fetched: list[Fetched]
    position: int  # of its first row among all, if the spans before it know their rows

    def __len__(self) -> int:
        return sum(each.encoded.rows for each in self.fetched)

    def decode_on_host(self, threads: int) -> None:
        """Replace any pages by Arrow, which a back end can take as well."""
        self.fetched = [each.decoded(threads) for each in self.fetched]

    @property
    def gpu_buffers(self) -> list[Array]:
        """Return the buffers of the pages that were fetched for a GPU to decode."""
        ranges = (pages for each in self.fetched for pages in each.encoded.pages.values())
        return [buffer for pages in ranges if pages.is_for_gpu for buffer in pages.buffers]

    def rows(self, first: int, count: int) -> list[Encoded]:
        """Return some or all of the rows. Pages cannot be cut, so for fewer than all they are decoded."""
        if count == len(self):
            return [each.encoded for each in self.fetched]
        self.decode_on_host(threads=1)
        table = pa.Table.from_batches([each.encoded.arrow for each in self.fetched])
        return list(map(Encoded.of, table.slice(first, count).to_batches()))

    def locate(self, error: RowError) -> DataError:
        """Turn an error about a row of the chunk into one that names the file, and the row in it."""
        row = error.row
        for each in self.fetched:
            if row < each.encoded.rows:
                break
            row -= each.encoded.rows
        return error.located(*each.span.place(row, each.first_row))


class Chunker:
    """A chunker makes the chunks of `parts`, which holds the scan's spans for each part of the output."""

    def __init__(
        self,
        scan: Scan,
        parts: Sequence[Sequence[Span]],
        budget: Budget,
        request: Callable[[Scan], GpuRequest | None],
    ) -> None:
        """Plan the chunks. `request` is asked at each fetch, because a GPU may turn out not to be usable."""
        self.scan, self.budget, self._request = scan, budget, request
        # A part with no rows has a run too, so that it is written.
        self._runs = [
            merge_small(spans, budget.chunk_bytes, lambda span: scan.size([span])) for spans in parts
        ]
        self.rows = rows_in(chain.from_iterable(parts))

    def fetch(self) -> list[Task[Chunk]]:
        """Return tasks that fetch the chunks. Neighbouring parts take turns, as one thread writes a file."""
        threads = self.budget.threads
        has_spare_threads = sum(map(len, self._runs)) < threads
        by_part = [
            [Task(part, self._chunks(run, has_spare_threads)) for run in runs]
            for part, runs in enumerate(self._runs)
        ]
        neighbours = (by_part[first : first + threads] for first in range(0, len(by_part), threads))
        return [task for parts in neighbours for turn in zip_longest(*parts) for task in turn if task]

    def _chunks(self, spans: Sequence[Span], threaded: bool) -> Iterator[Chunk]:
        """Fetch a run of spans, and yield a chunk whenever enough has come together."""
        # Several spans were merged because they should fit one chunk. One span's batches fill over half each.
        enough = self.budget.chunk_bytes / (1 if len(spans) > 1 else 2)
        chunk, held = Chunk([], self.scan.position_of(spans[0]) if spans else 0), 0
        for span in spans:
            for fetched, size in self._fetch_span(span, threaded):
                chunk.fetched.append(fetched)
                held += size
                if held >= enough:
                    following = Chunk([], chunk.position + len(chunk))
                    yield chunk
                    chunk, held = following, 0
        if chunk.fetched:
            yield chunk

    def _fetch_span(self, span: Span, threaded: bool) -> Iterator[tuple[Fetched, int]]:
        """Yield a span's rows about a chunk at a time, with their size."""
        limit, first_row = self.budget.chunk_bytes, 0
        batch_rows = equal_share(span.rows or 1, self.scan.size([span]), limit)
        for encoded in span.fetch(BatchLimit(batch_rows, limit), threaded, self._request(self.scan)):
            size = int(encoded.arrow.get_total_buffer_size())  # quick, but counts all that it is a slice of
            size = _own_bytes(encoded.arrow, size) if size > limit else size
            size += sum(pages.nbytes for pages in encoded.pages.values())
            yield from self._within_limit(Fetched(span, first_row, encoded), size)
            first_row += encoded.rows

    def _within_limit(self, fetched: Fetched, own_bytes: int) -> Iterator[tuple[Fetched, int]]:
        """Cut rows that are too large: Arrow batches come in any size, and rows differ in length."""
        (span, first_row, encoded), budget = fetched, self.budget
        rows, size = encoded.rows, max(own_bytes, encoded.rows * self.scan.min_row_bytes)
        size += self.scan.shared_bytes(encoded.arrow) + fetched.result_bytes(self.scan)
        if encoded.pages and size > 2 * budget.chunk_bytes:
            fetched = fetched.decoded(threads=1)
            yield from self._within_limit(fetched, _own_bytes(fetched.encoded.arrow, own_bytes))
        elif rows == 1 and not budget.has_room_for(size):
            cause = f"this row and its results take {shown_size(size)}. {budget.shortfall(size)}"
            raise RowError(0, cause).located(*span.place(0, first_row))
        elif rows > 1 and size > 2 * budget.chunk_bytes:
            step = equal_share(rows, size, budget.chunk_bytes)
            for start in range(0, rows, step):
                some = encoded.arrow.slice(start, step)
                size = _own_bytes(some, own_bytes * some.num_rows // rows)
                yield from self._within_limit(Fetched(span, first_row + start, Encoded.of(some)), size)
        elif rows:
            yield fetched, size


def _own_bytes(arrow: pa.RecordBatch, guess: int) -> int:
    """Measure some rows without their dictionaries, which no cut makes smaller."""
    try:
        return int(arrow.nbytes - arrow.slice(0, 0).nbytes)
    except pa.ArrowException:  # not every type can be measured
        return guess
