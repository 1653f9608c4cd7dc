"""A `PartitionedLog` computes point-in-time features from a log of events that need not fit in memory.

    1. deal the events into partitions by their key      3. compute each partition as a small job
    2. deal the input's rows in the same way             4. merge the results, as the output asks for them

A row's results depend only on the events of its own key, so they have the bits of a run in memory.
"""

import bisect
import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Positions, take
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Values
from seqfeat.inputs.bound import SequenceColumn
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import filled, stored_names
from seqfeat.ops.feature import StartedFeature
from seqfeat.ops.history.columns import ids_on_host
from seqfeat.ops.history.events import EventHistories, Events
from seqfeat.ops.history.listing import History
from seqfeat.ops.history.selection import Selection
from seqfeat.plan.scan import Scan
from seqfeat.spill.results import SpilledResults
from seqfeat.spill.shuffle import (
    MAX_PARTITIONS,
    Block,
    Dealt,
    Merger,
    PartitionReader,
    Piece,
    grouped,
    partitions_of,
)
from seqfeat.spill.steps import Partitioned, Steps, Workplace
from seqfeat.spill.store import Stored

_PARTITION_SHARE, _ROWS_SHARE = 0.45, 0.25  # of the memory; the rest is for sorting, and for uneven keys
_SAMPLED_TIMES = 64  # of each block
_MIN_PIECE_BYTES, _PIECES_BYTES = 32 << 10, 8 << 20  # of results: in one piece, and in one of each partition


class _Partition(NamedTuple):
    """This is the item that computes one partition."""

    events: list[Piece]
    rows: list[Piece]
    piece_bytes: int
    is_oversized: bool


class _Results(NamedTuple):
    """These are one feature's results for one partition, in pieces that can be read alone."""

    file: str
    byte_offsets: list[int]
    row_offsets: list[int]

    def covering(self, start: int, stop: int) -> tuple[Stored, int]:
        """Return the pieces that hold some rows, and how many other rows they begin with."""
        first = bisect.bisect_right(self.row_offsets, start) - 1
        last = bisect.bisect_left(self.row_offsets, stop)
        offset, end = self.byte_offsets[first], self.byte_offsets[last]
        return Stored(self.file, offset, "uint8", (end - offset,)), start - self.row_offsets[first]


class PartitionedLog(Partitioned):
    """This serves all the features that take histories from one log by one key."""

    state: tuple[Merger, list[Sequence[_Results]]]  # the results are by feature, and then by partition

    def __init__(self, features: Sequence[Selection], rows: Dataset, wanted: Sequence[int] | None) -> None:
        """`wanted` has the numbers of the spans of `rows` to compute, unless that is all."""
        self._features, self._rows, self._wanted = features, rows, wanted
        logs = [feature.log for feature in features if feature.log]
        self._log: EventHistories = logs[0]
        assert self._log.times
        self._events, self.name = self._log.events.dataset, f"the events of {self._log.events.dataset.name}"
        self._key, self._time = ids_on_host(self._log.key), self._log.times.input
        self._columns = [column for log in logs for column in log.read_columns]
        self._event_names = _unique([*_stored([self._key, self._time]), *stored_names(self._columns)])
        self._row_inputs = _unique([each for feature in features for each in feature.inputs])
        self._row_names = _unique(_stored(self._row_inputs))

    def stand_ins(self) -> list[SpilledResults]:
        """Return the features that take the originals' places."""
        stand_ins = []
        for number, feature in enumerate(self._features):
            if isinstance(feature, History):
                feature.stored_bytes = functools.partial(self._result_bytes, number)
            started = StartedFeature(functools.partial(self._merged, number))
            stand_ins.append(SpilledResults(feature, lambda _, own=started: own, feature.load_versions))  # type: ignore[misc]
        return stand_ins

    def disk_bytes(self) -> int:
        events, rows = self._scan_of_events(), Scan(self._rows, self._row_names, self._features, False)
        wanted = rows.parts[0] if self._wanted is None else map(rows.parts[0].__getitem__, self._wanted)
        return events.size(events.parts[0]) + rows.size(wanted)

    def compute(self, steps: Steps) -> None:
        sizes, needs = steps.sizes, dict.fromkeys(need for each in self._features for need in each.memory())
        memory = sum(need.on_host + need.on_device - need.as_opened for need in needs)
        count = max(math.ceil(memory / (_PARTITION_SHARE * sizes.memory)), sizes.min_partitions)
        self.partitions = count = min(count, MAX_PARTITIONS)

        shares = sizes.shares(self._scan_of_events().parts[0])
        dealt = steps.run(self._deal_events, [(share, count) for share in shares])
        events = [Block.parse(block) for blocks, _ in dealt for block in blocks]
        complete = sum(block.row_offsets[-1] for block in events)
        times = [time for _, own in dealt for time in own]
        for feature in self._features:
            feature.warn_of_mistakes(lambda: np.array(times, np.int64))
            feature.counts.skipped[0] = self._events.count() - complete

        shares = sizes.shares(self._scan_of_rows().parts[0], self._wanted)
        dealt = steps.run(self._deal_rows, [(share, count) for share in shares])
        rows = [Block.parse(block) for blocks in dealt for block in blocks]

        partitions = []
        for number in range(count):
            own = [
                [piece for block in blocks if (piece := block.piece(number)).rows]
                for blocks in (events, rows)
            ]
            is_oversized = memory * sum(piece.rows for piece in own[0]) > sizes.memory * self._events.count()
            partitions.append(
                _Partition(own[0], own[1], max(_MIN_PIECE_BYTES, _PIECES_BYTES // count), is_oversized)
            )
        results = [
            [_Results(*each) for each in own] for own in steps.run(self._compute_partition, partitions)
        ]
        steps.discard(block.pieces.file for block in events)
        self.state = Merger(self.store, rows, count), list(zip(*results, strict=True))

    def _scan_of_events(self) -> Scan:
        return Scan(self._events, self._event_names, [], in_parts=False)

    def _scan_of_rows(self) -> Scan:
        return Scan(self._rows, self._row_names, [], in_parts=False)

    def _deal_events(self, place: Workplace, item: tuple[range, int]) -> tuple[list[Block], list[int]]:
        """Deal the events that have a key and a time. Return their blocks, and a sample of their times."""
        count, sampled = item[1], list[int]()

        def partitions(batch: Batch) -> Array:
            keys, times = self._key.decode(batch.arrow), self._time.decode(batch.arrow)
            for column in self._columns:  # so that a bad value is found even if no row sees it
                filled(column, batch.arrow)
            own = partitions_of(keys.entries, count)
            for valid in (each.valid for each in (keys, times) if each.valid is not None):
                own[~valid] = count
            step = 1 + len(batch) // _SAMPLED_TIMES
            sampled.extend(times.entries[::step][own[::step] < count].tolist())
            return own

        scan = place.once("scan", self._scan_of_events)
        return self._deal(place, scan, self._event_names, item, partitions), sampled

    def _deal_rows(self, place: Workplace, item: tuple[range, int]) -> list[Block]:
        def partitions(batch: Batch) -> Array:
            return partitions_of(self._log.inputs[0].decode(batch.arrow).entries, item[1])

        return self._deal(place, place.once("scan", self._scan_of_rows), self._row_names, item, partitions)

    def _deal(
        self,
        place: Workplace,
        scan: Scan,
        names: list[str],
        item: tuple[range, int],
        partitions: Callable[[Batch], Array],
    ) -> list[Block]:
        (share, count), blocks = item, []

        def deal(batch: Batch) -> tuple[Dealt, int]:
            dealt = Dealt.of(batch, names, partitions(batch), count)
            return dealt, dealt.rows.get_total_buffer_size()

        with self.store.writing() as file:
            spans = scan.parts[0][share.start : share.stop]
            place.stream(scan, spans, deal, lambda dealt: blocks.append(dealt.write(file)), share=0.5)
        return blocks

    def _compute_partition(self, place: Workplace, partition: _Partition) -> list[_Results]:
        """Load one partition's events, and stream its rows through the features."""
        reader = PartitionReader(
            self.store, self._events, self._event_names, partition.events, partition.is_oversized
        )
        events = Events(Dataset.in_memory(reader))
        features = [feature.over(events) for feature in self._features]
        rows = Dataset.in_memory(PartitionReader(self.store, self._rows, self._row_names, partition.rows))
        scan = Scan(rows, [], features, in_parts=False)

        def encode(batch: Batch) -> tuple[list[pa.RecordBatch], int]:
            tables = [_as_arrow(feature, batch) for feature in features]
            return tables, sum(each.get_total_buffer_size() for each in tables)

        def append(tables: list[pa.RecordBatch]) -> None:
            for file, own, table in zip(files, results, tables, strict=True):
                step = max(1, len(table) * partition.piece_bytes // max(1, table.get_total_buffer_size()))
                pieces = [table[first : first + step] for first in range(0, len(table), step)]
                stored, offsets = file.add_rows(pieces)
                for piece, offset in zip(pieces, offsets[1:], strict=True):
                    own.byte_offsets.append(stored.offset + offset)
                    own.row_offsets.append(own.row_offsets[-1] + len(piece))

        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(self.store.writing()) for _ in features]
            results = [_Results(file.name, [0], [0]) for file in files]
            place.stream(scan, scan.parts[0], encode, append, features, _ROWS_SHARE)
        return results

    def _merged(self, number: int, batch: Batch) -> list[Values]:
        """Return a batch's results of one feature, gathered from the partitions."""
        merger, results = self.state
        partitions, starts, stops = merger.find(batch.position, len(batch))
        pieces = []
        for own, start, stop in zip(results[number], starts.tolist(), stops.tolist(), strict=True):
            if start < stop:
                stored, others = own.covering(start, stop)
                covering = pa.Table.from_batches(self.store.read_rows(stored))
                pieces += covering.slice(others, stop - start).to_batches()
        places: Positions = np.empty(len(batch), np.int64)
        places[grouped(partitions, len(starts))[0]] = np.arange(len(batch))
        return [
            result.column.from_arrow(
                take(pa.concat_arrays([piece.column(index) for piece in pieces]), places)
            )
            for index, result in enumerate(self._features[number].results)
        ]

    def _result_bytes(self, number: int, position: int, rows: int) -> int:
        """Estimate the bytes of one feature's results for some rows."""
        merger, results = self.state
        bounds: Any = np.stack(merger.find(position, rows)[1:], axis=1) if rows else []
        ends = (
            np.interp(own, each.row_offsets, each.byte_offsets)
            for own, each in zip(bounds, results[number], strict=False)
        )
        return int(sum(stop - start for start, stop in ends))


def _as_arrow(feature: Selection, batch: Batch) -> pa.RecordBatch:
    columns = [result.column for result in feature.results]
    arrays = [column.to_arrow(column.converted(batch.columns[column.name])) for column in columns]
    return pa.record_batch(arrays, names=feature.result_names)


def _stored(inputs: Sequence[SequenceColumn]) -> list[str]:
    return list(chain.from_iterable(each.column.reader.all_stored for each in inputs if each.column.reader))


def _unique(items: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys(items))
