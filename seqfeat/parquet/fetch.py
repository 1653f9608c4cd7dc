"""This module fetches a row group in batches: as pages for our decoder, and the rest through pyarrow."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from seqfeat.context import parallel_map
from seqfeat.data.arrays import Positions, bare_rows, is_list
from seqfeat.data.span import Encoded
from seqfeat.parquet.decode import PageRange
from seqfeat.parquet.pages import (
    ZSTD,
    HeldPage,
    UnsupportedPageError,
    decompressed,
    find_rows,
    read_pages,
)
from seqfeat.parquet.thrift import DICTIONARY_PAGE, PLAIN

_BATCHES_IN_PAGE = 4  # a page is decompressed whole, so a larger one would break the memory budget
_SMALL_PAGE = 1 << 18  # values

# Reads some columns of the row group with pyarrow, from a given row on.
WithPyarrow = Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]


class _DataPage(NamedTuple):
    """This is a data page with its place in the column chunk."""

    held: HeldPage
    first_row: int
    first_level: int
    starts: Positions | range  # of its rows, among its own levels


class _ColumnFetcher:
    """This class cuts a column chunk into the pages of each batch. Two batches may share a page."""

    def __init__(self, field: pa.Field, descriptor: int, chunk: Any, rows: int, batch_rows: int) -> None:
        self._field, self._rows, self._levels = field, rows, chunk.num_values
        self._pages = read_pages(descriptor, chunk, batch_fraction=batch_rows / rows)
        self._max_page_levels = max(_SMALL_PAGE, _BATCHES_IN_PAGE * batch_rows * self._levels / rows)
        self._dictionary: list[HeldPage] = []
        self._pending: list[_DataPage] = []
        self._rows_read = self._levels_read = self._levels_taken = 0

    def take(self, first: int, stop: int, fallback: Callable[[], pa.Array]) -> PageRange:
        """Return the pages of the rows from `first` to `stop`, which must follow those taken before."""
        is_whole, is_last = stop - first == self._rows, stop == self._rows
        while self._levels_read < self._levels and self._rows_read <= stop:
            self._read_page(is_whole)
        has_rows = is_whole or (self._rows_read == stop if is_last else self._rows_read > stop)
        if not (has_rows and self._pending) or self._levels_read > self._levels:
            raise UnsupportedPageError
        *used, last = self._pending
        cut = last.held[0].levels if is_last else int(last.starts[stop - last.first_row])
        if cut and not is_last:
            last = last._replace(held=decompressed(last.held))  # once, and not for each batch that shares it
        used += [last] * bool(cut or is_last)
        levels = last.first_level + cut - self._levels_taken
        self._pending, self._levels_taken = [last], self._levels_taken + levels
        needs_dictionary = is_whole or any(each.held[0].encoding != PLAIN for each in used)
        pages = [*self._dictionary * needs_dictionary, *(each.held for each in used)]
        in_pages = self._rows if is_whole else sum(len(each.starts) for each in used)
        skipped, is_first = first - used[0].first_row, not used[0].first_level
        found = [None if isinstance(each.starts, range) else each.starts for each in used]
        found, rows = [None] * (len(pages) - len(used)) + found, stop - first
        return PageRange(self._field, pages, found, rows, levels, skipped, in_pages, is_first, fallback)

    def _read_page(self, is_whole: bool) -> None:
        """Read the next page and, unless one batch takes the whole chunk, find where its rows start."""
        page = (held := next(self._pages))[0]
        if max(page.levels, page.data_bytes / 16) > self._max_page_levels:
            raise UnsupportedPageError
        if page.kind == DICTIONARY_PAGE:
            if self._dictionary or self._pending:
                raise UnsupportedPageError
            self._dictionary = [held if is_whole else decompressed(held)]
            return
        starts: Positions | range = range(0 if is_whole else page.levels)
        if is_list(self._field.type) and not is_whole:
            held = decompressed(held) if page.codec == ZSTD else held
            starts = find_rows(held[0], self._rows - self._rows_read)
        self._pending.append(_DataPage(held, self._rows_read, self._levels_read, starts))
        self._rows_read += len(starts)
        self._levels_read += page.levels


def fetch_row_group(
    path: Path,
    schema: pa.Schema,
    chunks: Mapping[str, Any],
    rows: int,
    batch_rows: int,
    threads: int,
    with_pyarrow: WithPyarrow,
    unsupported: set[str],
) -> Iterator[Encoded]:
    """Yield the row group's batches. `chunks` has the metadata of the columns to fetch as pages.

    A column that our decoder gives up on is added to `unsupported`, and pyarrow reads the rows that are left.
    """

    def fallback(name: str, first: int, stop: int) -> pa.Array:
        unsupported.add(name)
        arrays: list[pa.Array] = []
        for batch in with_pyarrow([name], first):
            arrays.append(batch.column(0))
            if first + sum(map(len, arrays)) >= stop < rows:  # the end is read too, to check the row count
                break
        return pa.concat_arrays(arrays).slice(0, stop - first)

    def take(first: int, stop: int, name: str) -> PageRange:
        try:
            return fetchers[name].take(first, stop, partial(fallback, name, first, stop))
        except UnsupportedPageError:
            unsupported.add(name)
            raise

    done, names = 0, list(chunks)
    others = [name for name in schema.names if name not in chunks]
    sizes = (min(batch_rows, rows - first) for first in range(0, rows, batch_rows))
    with contextlib.suppress(UnsupportedPageError), path.open("rb", buffering=0) as file:
        fetchers = {
            name: _ColumnFetcher(schema.field(name), file.fileno(), chunk, rows, batch_rows)
            for name, chunk in chunks.items()
        }
        for arrow in with_pyarrow(others, 0) if others else map(bare_rows, sizes):
            if not unsupported.isdisjoint(names) or done + arrow.num_rows > rows:
                raise UnsupportedPageError
            ranges = parallel_map(partial(take, done, done + arrow.num_rows), names, threads)
            yield Encoded(arrow.num_rows, arrow, dict(zip(names, ranges, strict=True)), schema)
            done += arrow.num_rows
        return
    yield from map(Encoded.of, with_pyarrow(schema.names, done))
