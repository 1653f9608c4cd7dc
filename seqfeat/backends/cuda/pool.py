"""Launches kernels/pool.cu."""

from collections.abc import Callable, Sequence

import numpy as np

from seqfeat.arrays import Array, allocate
from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.card import Card, launch
from seqfeat.backends.cuda.key_index import NO_INDEX, KeyIndex
from seqfeat.backends.cuda.transfer import Channel, room_for
from seqfeat.backends.interface import Pooled, Reduction, Slot
from seqfeat.backends.launch import SLOT, Call
from seqfeat.table import Table


class CudaPooler:
    def __init__(self, card: Card, table: Table | None) -> None:
        self._card, self._table = card, table
        with card.explaining_failures():
            self._values = card.channels.upload(table.values) if table else None
            self._index = KeyIndex(card, table) if table and table.keys is not None else None

    def pool(self, reduction: Reduction, slots: Sequence[Slot]) -> Pooled:
        call = Call(reduction, slots, self._table)
        results, tallies = (
            allocate(call.result_shape, reduction.result_type),
            allocate(call.tally_shape, np.int64),
        )
        if call.starts.size:
            with self._card.explaining_failures(), self._card.channels.borrow() as channel:
                run_kernels, addresses = self.send(channel, call, [results, tallies])
                run_kernels()
                channel.receive(list(zip(addresses, [results, tallies], strict=True)))
        return call.pooled(results, tallies)

    def send(
        self, channel: Channel, call: Call, outputs: list[Array]
    ) -> tuple[Callable[[], None], list[int]]:
        """Uploads the call. Gives what launches its kernels, and where they leave the results and tallies."""
        module = self._card.module("pool.cu", tuning.definitions(call))
        shape = tuning.shape_of(call)
        slots, rows = call.starts.shape
        long_segments, pieces = tuning.split_long_segments(call)
        partial_bytes = len(pieces) * shape.lanes * shape.partial_bytes

        inputs = [long_segments, pieces, call.starts, call.ends, *call.entries, *call.weights]
        input_bytes = room_for([slots * SLOT.itemsize, *(array.nbytes for array in inputs)])
        output_bytes = room_for(array.nbytes for array in outputs)
        channel.reset(max(input_bytes, output_bytes), input_bytes + output_bytes + room_for([partial_bytes]))

        long_address, pieces_address = channel.stage(long_segments), channel.stage(pieces)
        record = call.describe(channel.stage, self._values.ptr if self._values else 0)
        channel.send()
        addresses = [channel.scratch(array.nbytes) for array in outputs]
        call.direct_output(record, *addresses)
        partials = channel.scratch(partial_bytes)
        index = self._index.record if self._index else NO_INDEX
        staged = tuning.staged_grid_and_block(call, self._card.processors)

        def run(name: str, items: int, depth: int, *arguments: object) -> None:
            layout = tuning.grid_and_block(items, shape.lanes, depth, tuning.BLOCK_THREADS)
            launch(channel, module.get_function(name), layout, [record, *arguments])

        def run_kernels() -> None:
            if staged and self._table:
                values = self._table.values
                arguments = [record, index, values.size - call.reduction.first_column]
                launch(channel, module.get_function("pool_segments_staged"), staged, arguments, values.nbytes)
            else:
                run("pool_segments", rows, slots, index)
            if len(pieces):
                run("pool_pieces", len(pieces), 1, index, pieces_address, len(pieces), partials)
                run("join_pieces", len(long_segments), 1, long_address, len(long_segments), partials)

        return run_kernels, addresses
