"""Launches kernels/pool.cu."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

import cupy
import numpy as np

from seqfeat.backends.comparison import Comparison
from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.compare import compare
from seqfeat.backends.cuda.device import CudaDevice, launch
from seqfeat.backends.cuda.key_index import NO_INDEX, CudaKeyIndex
from seqfeat.backends.cuda.transfer import Channel, address_of, room_for
from seqfeat.backends.ids import IdRule
from seqfeat.backends.interface import Compared, Pooled, Reduction, Segments
from seqfeat.backends.launch import SLOT, PoolLaunch
from seqfeat.data.arrays import Array, Positions, allocate, is_on_host
from seqfeat.data.table import EmbeddingTable

MAX_PINNED_BYTES = 64 << 20  # a larger array travels in steps, as pinning it whole would take longer


class CudaPooler:
    def __init__(self, card: CudaDevice, table: EmbeddingTable | None) -> None:
        self._card, self._table = card, table
        with card.active():
            self._values = card.to_device(table.values) if table else None
            self._index = CudaKeyIndex(card, table) if table and table.keys is not None else None

    def pool(self, reduction: Reduction, slots: Sequence[Segments], resident: bool = False) -> Pooled:
        card = self._card
        with card.active():
            call = PoolLaunch(reduction, [self._sent_ahead(slot) for slot in slots], self._table)
            results = (card.empty if resident else allocate)(call.result_shape, reduction.result_type)
            outputs = [results, allocate(call.tally_shape, np.int64)]
            if call.starts.size:
                with card.channels.borrow() as channel:
                    run_kernels, awaited = self.send(channel, call, outputs)
                    run_kernels()
                    channel.receive(awaited)
            return call.pooled(*outputs)

    def rows(self, ids: Array) -> Positions:
        assert self._table
        if not self._index:
            return IdRule.of(self._table, ids).positions(ids)
        with self._card.active():
            return self._card.to_host(self._index.positions(ids))

    def by_row(self) -> "CudaPooler":
        twin = copy.copy(self)
        twin._table, twin._index = self._table and self._table.by_row, None
        return twin

    def compare(self, slot: Segments, targets: Positions) -> Compared:
        with self._card.active():
            call = Comparison(self._sent_ahead(slot), targets, self._table)
            return compare(self._card, call, 0 if self._values is None else address_of(self._values))

    def _sent_ahead(self, slot: Segments) -> Segments:
        """Entries that are on the card already may still need aligning."""
        is_staged = is_on_host(slot.entries) and slot.entries.nbytes <= MAX_PINNED_BYTES
        return slot if is_staged else replace(slot, entries=self._card.to_device(slot.entries))

    def send(
        self, channel: Channel, call: PoolLaunch, outputs: list[Array]
    ) -> tuple[Callable[[], None], list[tuple[int, Array]]]:
        """Uploads the call. Gives what launches its kernels, and which `outputs` to receive from where."""
        kernels = self._card.kernels("pool.cu", tuning.definitions(call))
        shape = tuning.shape_of(call)
        slots, rows = call.starts.shape
        long_segments, pieces = tuning.split_long_segments(call)
        partial_bytes = len(pieces) * shape.lanes * shape.partial_bytes

        inputs = filter(is_on_host, [long_segments, pieces, *call.arrays])
        input_bytes = room_for([slots * SLOT.itemsize, *(array.nbytes for array in inputs)])
        output_bytes = room_for(array.nbytes for array in outputs if is_on_host(array))
        channel.reset(max(input_bytes, output_bytes), input_bytes + output_bytes + room_for([partial_bytes]))

        long_address, pieces_address = channel.stage(long_segments), channel.stage(pieces)
        record = call.describe(channel.stage, 0 if self._values is None else address_of(self._values))
        channel.send()
        addresses = [channel.scratch(out.nbytes) if is_on_host(out) else address_of(out) for out in outputs]
        call.direct_output(record, *addresses)
        partials = channel.scratch(partial_bytes)
        index = self._index.record if self._index else NO_INDEX
        is_staged = tuning.is_worth_staging(call)
        block_rows = tuning.rows_per_block(call, is_staged)

        aside = channel.urgent_stream if tuning.has_slow_join(long_segments) else channel.stream

        def pool_long_segments() -> None:
            arguments = [record, index, pieces_address, len(pieces), partials]
            launch(aside, kernels("pool_pieces"), tuning.grid_and_block(len(pieces), shape.lanes), arguments)
            layout = tuning.grid_and_block(len(long_segments), shape.lanes)
            launch(
                aside, kernels("join_pieces"), layout, [record, long_address, len(long_segments), partials]
            )

        def pool_short_segments() -> None:
            layout, arguments = (
                tuning.grid_and_block(rows, shape.lanes, slots, block_rows),
                [record, index, block_rows],
            )
            if is_staged and self._table:
                table = self._table.values
                arguments.append(table.size - call.reduction.first_column)
                launch(channel.stream, kernels("pool_segments_staged"), layout, arguments, table.nbytes)
            else:
                launch(channel.stream, kernels("pool_segments"), layout, arguments)

        def run_kernels() -> None:
            _follow(aside, channel.stream)
            if len(pieces):
                pool_long_segments()
            pool_short_segments()
            _follow(channel.stream, aside)

        return run_kernels, [pair for pair in zip(addresses, outputs, strict=True) if is_on_host(pair[1])]


def _follow(stream: cupy.cuda.Stream, leader: cupy.cuda.Stream) -> None:
    if stream is not leader:
        stream.wait_event(leader.record())
