"""This module uploads a chunk's pages, and launches the kernels of kernels/decode/ on all of them at once.

Threads take turns at this Python, so it works on the whole page table and never on a single page.
"""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from seqfeat.backends.cuda import page_table, tuning
from seqfeat.backends.cuda.nvcomp import Nvcomp, Pages
from seqfeat.backends.cuda.page_table import COUNTS_BYTES, STATE_WORDS, PagedRows
from seqfeat.backends.cuda.pinned import shared_pool
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array
from seqfeat.data.ragged import Ragged
from seqfeat.parquet.pages import UNCOMPRESSED, ZSTD, PageTable, by_field, gather
from seqfeat.parquet.thrift import DICTIONARY_PAGE, PLAIN

if TYPE_CHECKING:
    from seqfeat.backends.cuda.device import CudaDevice

_STAGES = ("decompress", "expand", "write")
_MAX_SLOTS = 2**31  # the kernels count in 32 bits
_Shapes = list[tuple[tuple[int, ...], str]]


@functools.cache
def decoding_kernels(gpu: "CudaDevice", page_threads: int) -> dict[str, Any]:
    """Return the three kernels by name. They compile side by side, because a first run waits for them."""

    def load(stage: str) -> tuple[str, Any]:
        name = f"{stage}_pages"
        return name, gpu.kernels(f"decode/{stage}.cu", page_table.definitions(page_threads))(name)

    return dict(parallel_map(load, _STAGES, len(_STAGES)))


class PageLaunch:
    """These are the pages of some columns on the GPU. Call `decompress`, `expand`, `allocate` and `write`."""

    def __init__(self, gpu: "CudaDevice", columns: Sequence[PagedRows]) -> None:
        """Queue the upload of the pages and their table, and reserve the kernels' work space."""
        self._gpu, self._columns, self._threads = gpu, columns, gpu.page_threads
        self._kernels = decoding_kernels(gpu, self._threads)
        ranges = [each for column in columns for each in column.ranges]
        counts = [len(each.pages) for each in ranges]
        self._range_starts = [0, *accumulate(counts)]
        first_ranges = [0, *accumulate(len(column.ranges) for column in columns)]
        self._column_ranges = list(pairwise(first_ranges))
        self._column_starts = [self._range_starts[first] for first in first_ranges]

        table = np.concatenate([each.pages for each in ranges])
        self._pages = pages = by_field(table)
        buffers = _in_pinned_buffers(gpu, table, [buffer for each in ranges for buffer in each.buffers])
        sizes = pages.level_bytes + pages.stored_bytes
        pages.address[:], self._stored = gpu.stream.send_pieces(pages.address, sizes, buffers)

        levels = pages.levels * (pages.kind != DICTIONARY_PAGE)
        decompressed, indices = (
            pages.data_bytes * (pages.codec != UNCOMPRESSED),
            levels * (pages.encoding != PLAIN),
        )
        shares = [len(table) * self._threads // tuning.WARP * COUNTS_BYTES]
        work, self._work = gpu.stream.reserve(np.concatenate([shares, decompressed, 2 * levels, 4 * indices]))
        self._shares, self._decompressed = int(work[0]), work[1 : 1 + len(table)]
        headers = np.column_stack(
            [table, work[1:].reshape(3, -1).T, np.repeat(np.arange(len(ranges)), counts)]
        )
        states = np.zeros((len(table), STATE_WORDS), np.uint32)
        records = page_table.range_records(columns, self._range_starts)
        self._headers, self._ranges, self._states = gpu.upload([headers, records, states])
        self._results: list[Ragged[Any] | None] = []

    def compressed(self, codec: int) -> Pages:
        """Describe the pages that have a codec."""
        pages, numbers = self._pages, np.flatnonzero(self._pages.codec == codec)
        fields = pages.address + pages.level_bytes, pages.stored_bytes, self._decompressed, pages.data_bytes
        return Pages(numbers, *(each[numbers] for each in fields))

    def decompress(self, nvcomp: Nvcomp | None) -> None:
        """Decompress every page. Only with `nvcomp` may any be ZSTD."""
        self._launch("decompress_pages", self._headers, self._states)
        for number in nvcomp.decompress(self._gpu, "Zstd", self.compressed(ZSTD)) if nvcomp else ():
            self._states[number, 0] = 1

    def expand(self) -> None:
        self._launch("expand_pages", self._headers, self._ranges, self._states, self._shares)

    def allocate(self) -> None:
        """Download the pages' counts, allocate each column's arrays, and tell each page where it goes."""
        (states,) = self._gpu.download([self._states])
        totals = np.zeros((len(states) + 1, 4), np.int64)  # refusals, rows, values and nulls before each page
        np.cumsum(states[:, :4], axis=0, out=totals[1:])
        at_ranges, starts = totals[self._range_starts].tolist(), self._column_starts
        pairs = zip(self._columns, self._column_ranges, strict=True)
        shapes = [_shapes(column, at_ranges[first : stop + 1]) for column, (first, stop) in pairs]

        arrays = iter(self._gpu.stream.allocate([shape for own in shapes for shape in own]))
        parts = [[next(arrays) for _ in own] for own in shapes]
        self._results = [Ragged(*own) if own else None for own in parts]
        columns = [
            [*map(self._gpu.address_of, own), *[0] * (3 - len(own)), first, stop - 1]
            for own, (first, stop) in zip(parts, pairwise(starts), strict=True)
        ]
        before = totals[:-1, 1:] - np.repeat(totals[starts[:-1], 1:], np.diff(starts), axis=0)
        self._targets = self._gpu.upload([before.astype(np.uint32), np.array(columns, np.int64)])

    def write(self) -> None:
        self._launch("write_pages", self._headers, self._ranges, self._states, self._shares, *self._targets)

    def results(self) -> list[Ragged[Any] | None]:
        """Wait, and return each column. It is None if a kernel refused one of its pages."""
        (states,) = self._gpu.download([self._states])
        refusals = np.add.reduceat(states[:, 0], self._column_starts[:-1]).tolist()
        return [None if refused else result for result, refused in zip(self._results, refusals, strict=True)]

    def _launch(self, kernel: str, *arguments: Array | int) -> None:
        layout = (self._column_starts[-1], 1, 1), (self._threads, 1, 1)
        self._gpu.launch(self._kernels[kernel], layout, list(arguments))


def _in_pinned_buffers(gpu: "CudaDevice", table: PageTable, buffers: list[Array]) -> list[Array]:
    """Gather the pages that lie in ordinary memory into one pinned buffer. Return the buffers to upload."""
    distinct = {id(each): each for each in buffers}.values()
    pinned = list(filter(shared_pool().has_lent, distinct))
    if len(pinned) == len(distinct):
        return pinned
    addresses, is_loose = by_field(table).address, np.ones(len(table), bool)
    for buffer in pinned:
        is_loose &= (addresses < buffer.ctypes.data) | (addresses >= buffer.ctypes.data + len(buffer))
    return [*pinned, gather(table, is_loose, gpu.lend)]


def _shapes(column: PagedRows, totals: list[list[int]]) -> _Shapes:
    """Return the shapes of a column's offsets, entries and any validity, or none if it must be refused.

    `totals` has the refusals, rows, values and nulls before each of the column's ranges, and after the last.
    """
    width, expected_rows, rows, slots, nulls = column.form.width or 1, 0, 0, 0, 0
    for own, layout, after in zip(column.ranges, column.layouts, totals[1:], strict=True):
        refusals, rows, values, nulls = (end - start for start, end in zip(totals[0], after, strict=True))
        expected_rows, slots = expected_rows + own.rows, values + nulls * width
        is_uneven = layout.row_entries and slots != rows * layout.row_entries * width
        if refusals or rows != expected_rows or slots % width or is_uneven or max(rows, slots) >= _MAX_SLOTS:
            return []
    entries = slots // width
    shapes: _Shapes = [((rows + 1,), "int32"), ((entries, *column.form.entry_shape), column.form.dtype)]
    return shapes + [((entries,), "bool")] * bool(nulls)
