"""This module reads a graph's edges onto a device, and turns their ends into table rows."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np

from seqfeat.backends.base import Backend, Gpu
from seqfeat.backends.devices import gpu_request
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.context import DecodedColumn, note_decoders, thread_count, thread_pool
from seqfeat.data.arrays import Array, slice_ids
from seqfeat.data.ragged import Ragged
from seqfeat.data.span import BatchLimit, Encoded, GpuRequest, Span, equal_share, merge_small
from seqfeat.errors import RowError
from seqfeat.inputs.edges import EdgeColumns, Edges, EdgeSource, Endpoints
from seqfeat.ops.graph.sources import Sources, to_device_as
from seqfeat.ops.lookup import RowFinder, row_finder

BATCH_BYTES = 32 << 20  # of decoded edges, for each thread
_GPU_BYTES_PER_BYTE = 6  # the pages, the kernels' work space, the ids and their rows
_MAX_THREADS = 8  # each pins buffers of its own, and more do not read faster

Finders = tuple[RowFinder, RowFinder]  # of the senders and of the receivers


class DeviceEdges(NamedTuple):
    """These are the edges on a device. An end is a table row, PADDING, or UNKNOWN, which a null is too."""

    senders: Array
    receivers: Array
    values: Array | None  # [edges, 1 or the nodes' width]


def end_finders(sources: Sources, backend: Backend) -> Finders:
    find_sender = row_finder(sources.nodes.addressed, backend)
    is_bipartite = sources.options.is_bipartite
    return find_sender, row_finder(sources.receivers.addressed, backend) if is_bipartite else find_sender


def read_edges(source: EdgeSource, backend: Backend, finders: Finders, dtype: str) -> DeviceEdges:
    """Return the edges with their values as `dtype`. A GPU decodes them itself if it can."""
    if source.for_gpu and source.length and isinstance(backend, Gpu):
        with contextlib.suppress(RowError):  # the host's reader says which edge is at fault, and how
            return _decode_on_device(source.for_gpu, source.length, backend, finders, dtype)
    note_read_on_host(source)
    return with_table_rows(source.loaded, backend, finders, dtype)


def note_read_on_host(source: EdgeSource) -> None:
    """Tell the report that the host has decoded all the edges."""
    note_decoders({(source.name, name, "host"): source.length for name in source.stored_columns})


def with_table_rows(edges: Edges, backend: Backend, finders: Finders, dtype: str) -> DeviceEdges:
    """Put edges that the host has read on the device."""
    senders, receivers = (_rows_of(end, find, backend) for end, find in zip(edges[:2], finders, strict=True))
    if edges.unwanted is not None:
        unwanted = backend.to_device(edges.unwanted)
        senders[unwanted] = receivers[unwanted] = PADDING
    return DeviceEdges(
        senders, receivers, None if edges.values is None else to_device_as(backend, edges.values, dtype)
    )


def _rows_of(end: Endpoints, find: RowFinder, backend: Backend) -> Array:
    """Return the table row of one end of each edge."""
    has_ids = sum(map(len, end.nulls)) < len(end.ids)
    rows: Array = backend.empty((len(end.ids),), np.int64)

    def fill(step: slice) -> None:
        rows[step] = find(slice_ids(end.ids, step)) if has_ids else UNKNOWN

    backend.in_steps(len(rows), fill)
    if end.nulls:
        rows[backend.to_device(np.concatenate(end.nulls))] = UNKNOWN
    return rows


def _decode_on_device(
    columns: EdgeColumns, length: int, backend: Gpu, finders: Finders, dtype: str
) -> DeviceEdges:
    """Decode the edges a batch at a time, on several threads, into arrays that hold them all."""
    dataset, ends, value = columns
    inputs = [*ends, *filter(None, [value])]
    names = [each.column.stored for each in inputs]
    request = gpu_request(each.column.stored for each in inputs if each.is_as_stored)
    senders, receivers = (backend.empty((length,), np.int64) for _ in ends)
    values = backend.empty((length, value.width or 1), dtype) if value else None
    backend.wait()  # for the threads' own streams must find the arrays and the key indexes ready
    threads = min(_MAX_THREADS, thread_count())
    batch_bytes = max(1, min(BATCH_BYTES, backend.free_bytes() // (threads * _GPU_BYTES_PER_BYTE)))

    def decode(fetched: list[Encoded], position: int) -> dict[DecodedColumn, int]:
        with backend.active():
            batch = backend.decode(fetched, inputs, position, threads=1)
            own = slice(position, position + len(batch))
            for column, find, rows in zip(ends, finders, (senders, receivers), strict=True):
                ids = column.read(batch)
                rows[own] = find(ids.entries) if ids.valid is None else _known_rows(ids, find)
            if value and values is not None:
                if (numbers := value.read(batch)).valid is not None:
                    raise RowError(0, "an edge's value is null.")
                matrix = numbers.entries.reshape(len(batch), values.shape[1])
                values[own] = (
                    backend.cast(matrix, dtype) if matrix.dtype.kind == "f" else matrix.astype(dtype)
                )
        return {(dataset.name, name, decoder): len(batch) for name, decoder in batch.decoders}

    def read(spans: list[Span], position: int) -> Counter[DecodedColumn]:
        counts: Counter[DecodedColumn] = Counter()
        for fetched in _batches(spans, batch_bytes, request):
            counts.update(decode(fetched, position))
            position += sum(each.rows for each in fetched)
        return counts

    runs = merge_small(list(chain(*dataset.spans(names))), batch_bytes, lambda span: span.size)
    positions = accumulate((sum(span.rows or 0 for span in run) for run in runs), initial=0)
    with thread_pool(threads) as pool:
        note_decoders(sum(pool.map(read, runs, positions), Counter()))
    return DeviceEdges(senders, receivers, values)


def _known_rows(ids: Ragged[Any], find: RowFinder) -> Array:
    """Return the table rows of ids of which some are null."""
    assert ids.valid is not None
    return np.where(ids.valid, find(ids.entries), UNKNOWN)


def _batches(spans: list[Span], batch_bytes: int, request: GpuRequest | None) -> Iterator[list[Encoded]]:
    """Fetch several small spans as one batch, or a large one as several."""
    limits = (BatchLimit(equal_share(span.rows or 1, span.size, batch_bytes), batch_bytes) for span in spans)
    fetched = (
        each for span, limit in zip(spans, limits, strict=True) for each in span.fetch(limit, False, request)
    )
    return ([each] for each in fetched) if len(spans) == 1 else iter([list(fetched)])
