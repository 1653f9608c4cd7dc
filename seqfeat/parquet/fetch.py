"""This module fetches a row group in batches: as pages for our decoders, and the rest through pyarrow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from seqfeat.context import parallel_map
from seqfeat.data.arrays import bare_rows
from seqfeat.data.span import BatchLimit, Encoded, GpuRequest
from seqfeat.frozen import Frozen
from seqfeat.parquet.batches import end_of_batch
from seqfeat.parquet.column_fetcher import ColumnFetcher
from seqfeat.parquet.columns import PagedColumn
from seqfeat.parquet.decode import PageRange
from seqfeat.parquet.footer import ColumnChunk
from seqfeat.parquet.pages import UnsupportedPageError
from seqfeat.storage.files import File
from seqfeat.storage.ranges import RangeReader, host_bytes

_MAX_RESTARTS = 3  # pyarrow cannot seek, so it reads the row group from its start whenever it gains a column


class RowGroup(Frozen):
    """This is a row group, with the columns that are wanted of it."""

    path: File
    file_bytes: int
    schema: pa.Schema
    rows: int
    chunks: Mapping[
        str, tuple[PagedColumn, ColumnChunk]
    ]  # the columns to fetch as pages, with their metadata
    with_pyarrow: Callable[[Sequence[str], int], Iterator[pa.RecordBatch]]  # some columns, from a row on
    unsupported: set[str]  # the file's columns that a decoder of ours has given up on

    def fallback(self, name: str, first: int, stop: int) -> pa.Array:
        """Read some rows of a column with pyarrow, and leave the rest of the file's to it too."""
        self.unsupported.add(name)
        arrays: list[pa.Array] = []
        for batch in self.with_pyarrow([name], first):
            arrays.append(batch.column(0))
            if first + sum(map(len, arrays)) >= stop < self.rows:  # the end is read too, to check the count
                break
        return pa.concat_arrays(arrays).slice(0, stop - first)


class _Column(NamedTuple):
    """This is a column that is fetched as pages for as long as its fetcher does not give up."""

    name: str
    fetcher: ColumnFetcher
    group: RowGroup

    def bytes_between(self, first: int, stop: int, most: float) -> float:
        try:
            return 0 if self.name in self.group.unsupported else self.fetcher.bytes_between(first, stop, most)
        except UnsupportedPageError:
            self.group.unsupported.add(self.name)
            return 0

    def take(self, first: int, stop: int) -> PageRange | pa.Array:
        try:
            return self.fetcher.take(first, stop)
        except UnsupportedPageError:
            return self.group.fallback(self.name, first, stop)


def fetch_row_group(
    group: RowGroup, limit: BatchLimit, threads: int, gpu: GpuRequest | None
) -> Iterator[Encoded]:
    """Yield the row group's batches. pyarrow takes over any column that a decoder of ours gives up on."""
    names, done, for_gpu = group.schema.names, 0, gpu.columns if gpu else ()
    # A row group that is one batch is read and uploaded in one piece. Any other's pages are gathered later.
    lend = gpu.lend if gpu and limit.rows >= group.rows else None
    with closing(RangeReader(group.path, group.file_bytes, lend or host_bytes)) as file:
        if lend:
            file.read_ahead(chunk.extent for _, chunk in group.chunks.values())
        columns = []
        for name, (column, chunk) in group.chunks.items():
            fallback = partial(group.fallback, name)
            fetcher = ColumnFetcher(column, chunk, group.rows, file, limit, name in for_gpu, fallback)
            columns.append(_Column(name, fetcher, group))
        for _ in range(1 + _MAX_RESTARTS):
            if not (columns := [each for each in columns if each.name not in group.unsupported]):
                break
            for encoded in _fetch_from(group, done, columns, limit, threads):
                yield encoded
                done += encoded.rows
            if done == group.rows:
                return
    yield from map(Encoded.of, group.with_pyarrow(names, done))


def _fetch_from(
    group: RowGroup, first: int, columns: Sequence[_Column], limit: BatchLimit, threads: int
) -> Iterator[Encoded]:
    """Yield batches from the row `first` on, until the row group ends or one of `columns` is given up on."""
    paged, most = dict.fromkeys(each.name for each in columns), limit.rows
    others = [name for name in group.schema.names if name not in paged]
    for arrow in group.with_pyarrow(others, first) if others else [bare_rows(group.rows - first)]:
        if (end := first + arrow.num_rows) > group.rows:
            continue  # pyarrow's reader reports that at its end
        while first < end:
            stop = _read_batch(columns, first, min(end, first + most), limit, threads)
            if not group.unsupported.isdisjoint(paged):
                return
            taken = parallel_map(partial(_Column.take, first=first, stop=stop), columns, threads)
            own = arrow.slice(arrow.num_rows - (end - first), stop - first)
            yield _joined(own, dict(zip(paged, taken, strict=True)), group.schema)
            first, most = stop, min(limit.rows, 4 * (stop - first)) if stop < end else limit.rows


def _read_batch(columns: Sequence[_Column], first: int, stop: int, limit: BatchLimit, threads: int) -> int:
    """Read the pages of the batch that starts at the row `first`, and return where it ends."""
    if threads > 1:  # the search for the end reads one column after another
        share = 2 * limit.nbytes / len(columns)
        parallel_map(lambda each: each.bytes_between(first, stop, share), columns, threads)
    return end_of_batch(columns, first, stop, limit)


def _joined(arrow: pa.RecordBatch, taken: Mapping[str, PageRange | pa.Array], schema: pa.Schema) -> Encoded:
    """Return a batch of the columns in `arrow` and in `taken`, which may be of either kind."""
    pages = {name: each for name, each in taken.items() if isinstance(each, PageRange)}
    for name, column in taken.items():
        if not isinstance(column, PageRange):
            arrow = arrow.append_column(schema.field(name).with_type(column.type), column)
    return Encoded(arrow.num_rows, arrow, pages, schema) if pages else Encoded.of(arrow.select(schema.names))
