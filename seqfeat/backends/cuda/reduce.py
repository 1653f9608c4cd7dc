"""This module launches the pooling and comparing kernels."""

import copy
from collections.abc import Callable, Sequence

import numpy as np

from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.device import CudaDevice
from seqfeat.backends.cuda.key_index import NO_INDEX, CudaKeyIndex
from seqfeat.backends.cuda.segments import DeviceSegments
from seqfeat.backends.cuda.stream import address_of
from seqfeat.backends.ids import IdRule
from seqfeat.backends.launch import Comparison, PoolLaunch
from seqfeat.backends.reduction import Compared, Found, Pooled, Reduction, Segments
from seqfeat.data.arrays import Array, Offsets, Positions, contiguous, is_on_host
from seqfeat.data.table import EmbeddingTable


class CudaPooler:
    """This pooler keeps its table, and any index of the table's keys, on a GPU."""

    def __init__(self, gpu: CudaDevice, table: EmbeddingTable | None) -> None:
        self._gpu, self._table = gpu, table
        with gpu.active() as stream:
            self._values = gpu.to_device(table.values) if table else None
            self._index = CudaKeyIndex(gpu, table) if table and table.keys is not None else None
            stream.wait()  # other streams will read the table

    def pool(self, reduction: Reduction, slots: Sequence[Segments]) -> Pooled:
        with self._gpu.active():
            pooled, run_kernels = self.prepare(reduction, slots)
            run_kernels()
            return pooled

    def rows(self, ids: Array) -> Positions:
        """Find keys on the GPU. Positions need no index, so the host works them out."""
        if not self._index:
            return self.rows_on_device(ids)
        with self._gpu.active():
            return self._gpu.to_host(self.rows_on_device(ids))

    def rows_on_device(self, ids: Array) -> Array:
        assert self._table
        return self._index.positions(ids) if self._index else IdRule.of(self._table, ids).positions(ids)

    def by_row(self) -> "CudaPooler":
        twin = copy.copy(self)
        twin._table, twin._index = self._table and self._table.by_row, None
        return twin

    def compare(self, slot: Segments, targets: Positions, bins: int = 0) -> Compared:
        """Launch kernels/compare/compare.cu, and download its results."""
        with self._gpu.active():
            call = Comparison(slot, targets, self._table, bins)
            results = self._gpu.empty(call.result_shape, np.float64)
            return Compared.of(*self._compared("compare", call, [results], len(results)))

    def top(self, slot: Segments, targets: Positions, offsets: Positions) -> Found:
        """Launch kernels/compare/top.cu, and download its results."""
        with self._gpu.active():
            call, count = Comparison(slot, targets, self._table, offsets=offsets), int(offsets[-1])
            results = [self._gpu.empty((2 * count,), dtype) for dtype in (np.float64, np.int64)]
            cosines, places = self._compared("top", call, results, count)
            return Found(places, cosines)

    def _compared(self, name: str, call: Comparison, results: list[Array], count: int) -> list[Array]:
        """Launch a comparing kernel, and return the first `count` rows of its results on the host."""
        gpu = self._gpu
        _, address = gpu.place([array for array in call.arrays if array is not None])
        kernel = gpu.kernels(f"compare/{name}.cu", tuning.comparison_definitions(call))(name)
        record = call.record(address, address_of(self._values), *results)
        gpu.launch(kernel, tuning.grid_and_block(len(call.starts), tuning.WARP), [record])
        return gpu.download([each[:count] for each in results])

    def prepare(self, reduction: Reduction, slots: Sequence[Segments]) -> tuple[Pooled, Callable[[], None]]:
        """Do all but the pooling itself. Return the empty results, and the function that fills them."""
        gpu, call = self._gpu, PoolLaunch(reduction, slots, self._table, self._cast)
        bounds = [array for slot in slots for array in _of_one_type(slot.starts, slot.ends)]
        on_gpu, address = gpu.place(
            [*bounds, *call.entries, *call.weights, *call.carried, *call.decay, *call.blended]
        )
        slot_records = call.slot_records(address, address_of(self._values))
        segments = DeviceSegments(gpu, call, on_gpu[: len(bounds)], slot_records)
        results = gpu.empty(call.result_shape, reduction.result_type)
        counts = gpu.empty(call.counts_shape, np.int64)

        record = call.record(address, segments.slots, segments.starts, segments.ends, results, counts)
        return call.pooled(results, counts), self._launcher(
            call, record, segments, keep=(address, results, counts)
        )

    def _cast(self, numbers: Array, dtype: str) -> Array:
        """Convert weights. On the GPU our own kernel does it, because CuPy would flush subnormals to zero."""
        if is_on_host(numbers) or numbers.dtype == dtype:
            return contiguous(numbers, dtype)
        return self._gpu.cast(contiguous(numbers).reshape(-1, 1), dtype).reshape(numbers.shape)

    def _launcher(
        self, call: PoolLaunch, record: Array, segments: DeviceSegments, keep: object
    ) -> Callable[[], None]:
        """Return what launches kernels/pool/pool.cu: two kernels for long segments, and one for the rest.

        It holds `keep`, so that the arrays whose addresses are in `record` outlive the launch.
        """
        gpu, shape = self._gpu, tuning.shape_of(call)
        kernels = gpu.kernels("pool/pool.cu", tuning.definitions(call))
        index = self._index.record if self._index else NO_INDEX
        pieces, long_segments = segments.pieces, segments.long_segments
        partials = gpu.empty((len(pieces), shape.lanes * shape.partial_bytes), np.uint8)
        of_pieces, of_joins = (
            tuning.grid_and_block(len(each), shape.lanes) for each in (pieces, long_segments)
        )

        is_staged = tuning.is_worth_staging(call, segments.entry_count)
        block_rows = tuning.rows_per_block(call, is_staged)
        of_rows = tuning.grid_and_block(call.rows, shape.lanes, len(call.slots), block_rows)
        kernel, arguments, shared = kernels("pool_segments"), [record, index, block_rows], 0
        if is_staged and self._table:
            kernel, shared = kernels("pool_segments_staged"), self._table.values.nbytes
            arguments.append(self._table.values.size - call.reduction.first_column)

        def launch(_: object = keep) -> None:
            # A long segment's pieces are joined one after another, which would leave most of the GPU idle.
            with gpu.stream.fork(segments.max_pieces >= tuning.SLOW_JOIN_PIECES) as aside:
                gpu.launch(
                    kernels("pool_pieces"), of_pieces, [record, index, pieces, len(pieces), partials], aside
                )
                gpu.launch(
                    kernels("join_pieces"),
                    of_joins,
                    [record, long_segments, len(long_segments), partials],
                    aside,
                )
                gpu.launch(kernel, of_rows, arguments, shared=shared)

        return launch


def _of_one_type(starts: Offsets, ends: Offsets) -> tuple[Offsets, Offsets]:
    """Return starts and ends that are both int32 or both int64."""
    dtype = np.int32 if starts.dtype == ends.dtype == np.int32 else np.int64
    return contiguous(starts, dtype), contiguous(ends, dtype)
