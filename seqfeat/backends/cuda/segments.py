"""This module launches kernels/pool/segments.cu, which checks and cuts segments and sums up their counts."""

from collections.abc import Sequence

import numpy as np

from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.device import CudaDevice
from seqfeat.backends.cuda.stream import address_of
from seqfeat.backends.launch import PoolLaunch
from seqfeat.backends.reduction import Pooled, Tally
from seqfeat.data.arrays import Array

SOURCE = "pool/segments.cu"


class DeviceSegments:
    """These are all the segments of a launch on the GPU: stacked, checked, and with the long ones cut up."""

    def __init__(
        self, gpu: CudaDevice, call: PoolLaunch, bounds: Sequence[Array], slot_records: Array
    ) -> None:
        """`bounds` has each slot's starts and then its ends, of one type, on the GPU."""
        kernels, piece, pairs = (
            gpu.kernels(SOURCE, {}),
            call.config.piece,
            zip(bounds[::2], bounds[1::2], strict=True),
        )
        where = np.array(
            [(address_of(starts), address_of(ends), starts.itemsize == 8) for starts, ends in pairs]
        )
        self.slots, where, summary = gpu.upload([slot_records.view(np.int64), where, np.zeros(5, np.int64)])
        self.starts, self.ends = gpu.empty(call.counts_shape, np.int64)

        arguments = [self.slots, where, call.rows, piece, self.starts, self.ends, summary]
        gpu.launch(kernels("stack_bounds"), tuning.thread_each(call.rows, len(call.slots)), arguments)
        any_outside, self.entry_count, long_count, piece_count, self.max_pieces = gpu.to_host(
            summary
        ).tolist()
        call.check_bounds(any_outside, long_count > 0)

        self.long_segments, self.pieces = (
            gpu.empty((count, 3), np.int64) for count in (long_count, piece_count)
        )
        if long_count:
            arguments = [
                self.starts,
                self.ends,
                self.starts.size,
                piece,
                summary,
                self.long_segments,
                self.pieces,
            ]
            gpu.launch(kernels("cut_long_segments"), tuning.thread_each(self.starts.size), arguments)


def tally(gpu: CudaDevice, pooled: Pooled) -> Tally:
    """Sum up each slot's counts on the GPU, and download only the totals."""
    slots, rows = pooled.counts.shape
    totals = gpu.zeros((slots, 4), np.int64)
    arguments = [pooled.counts, pooled.unknown, rows, totals]
    gpu.launch(gpu.kernels(SOURCE, {})("tally"), tuning.thread_each(rows, slots), arguments)
    entries, unknown, empty_rows, rows_from_first_unknown = gpu.to_host(totals).T
    return Tally(entries, unknown, empty_rows, rows - rows_from_first_unknown)
