"""`embed`: ids to their vectors. Each id is a segment of its own, whose first entry the pooler takes."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqfeat.backends.interface import Reduction, Segments
from seqfeat.data.arrays import Array, Positions, Texts, is_list, valid_mask
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Lists, Values
from seqfeat.errors import RowError, in_column
from seqfeat.ops.columns import Batch, BoundColumn, Scope, SizeEstimate
from seqfeat.ops.feature import Counts, Device, Feature, Result, StartedFeature
from seqfeat.ops.lookup import DeviceTable, SharedTable
from seqfeat.ops.sequences import Sequences, id_sequences
from seqfeat.options.embed import EmbedOptions, LookupOptions


@dataclass(frozen=True)
class Places:
    """The vectors of a column's result. Row `r` has those from `offsets[r]` to `offsets[r + 1]`."""

    offsets: Positions
    ids: Array | Texts
    positions: Positions  # of each place's id among `ids`
    has_id: Array  # false for a null, and for what --pad adds

    @classmethod
    def of(cls, sequences: Sequences, frame: Batch, options: LookupOptions) -> Self:
        ragged = sequences.of(frame)
        ids = sequences.decode(ragged.entries)
        if options.last is not None:
            ragged = ragged.last(options.last)
        if options.pad and options.last:
            offsets = np.arange(len(frame) + 1) * options.last
            positions = (ragged.starts[:, None] + np.arange(options.last)).ravel()
            has_id = (np.arange(options.last) < ragged.lengths[:, None]).ravel()
        else:
            offsets = ragged.packed_offsets
            positions, has_id = ragged.positions(offsets), np.ones(offsets[-1], np.bool_)
        if ragged.entries.null_count:
            has_id &= valid_mask(ragged.entries).take(positions, mode="clip")
        return cls(offsets, ids, np.minimum(positions, len(ids), out=positions), has_id)

    def blame_row(self, error: RowError) -> RowError:
        error.row = int(np.searchsorted(self.offsets, error.row, side="right")) - 1
        return error

    def counts(self, is_known: Array, unknown: int) -> list[int]:
        known_before = np.concatenate([[0], np.cumsum(is_known)])[self.offsets]
        return [known_before[-1] + unknown, unknown, (np.diff(known_before) == 0).sum()]


class Embed(Feature):
    def __init__(self, options: EmbedOptions, scope: Scope, table: SharedTable) -> None:
        self._options, self._table = options, table
        self._dtype = options.result_type(table.header.dtype == "float64")
        columns = scope.find(options.column, "--column")
        self._sequences = [id_sequences(column, table.header, scope) for column in columns]
        self.reads = [sequences.column for sequences in self._sequences]
        self.results = [self._result_of(column) for column in self.reads]
        self.counts = Counts(options.op, [column.name for column in self.reads])

    def start(self, device: Device, resident: bool) -> StartedFeature:
        return StartedFeature(functools.partial(self._compute, self._table.on(device), resident))

    def _result_of(self, column: BoundColumn) -> Result:
        options, width = self._options, self._table.header.width
        name = options.result_name(column.name, "emb", columns=len(self.reads))
        if options.pad or not is_list(column.type):
            vectors = options.last if options.pad and options.last else 1
            return Result(ResultColumn(name, self._dtype, vectors * width), column.name)
        ids, most = column.size, (options.last or np.inf) * width
        follows = ids and SizeEstimate(ids.column, ids.growth * width, most)
        return Result(ResultColumn(name, self._dtype, width, is_list=True), column.name, follows)

    def _compute(self, lookup: DeviceTable, resident: bool, frame: Batch) -> list[Values]:
        places = [Places.of(sequences, frame, self._options) for sequences in self._sequences]
        slots = [
            Segments(own.positions, own.positions + own.has_id, lookup.entries(own.ids)) for own in places
        ]
        equally_long = defaultdict(list)
        for index, slot in enumerate(slots):
            equally_long[len(slot.starts)].append(index)

        results: dict[int, Values] = {}
        counts = np.zeros_like(self.counts.totals)
        for members in equally_long.values():
            reduction = Reduction(("first",), self._dtype)
            pooled = lookup.pooler.pool(reduction, [slots[index] for index in members], resident)
            for index, vectors, known, unknown in zip(
                members, pooled.results["first"], pooled.counts, pooled.unknown, strict=True
            ):
                own, column = places[index], self.results[index].column
                if self._options.unknown == "error" and unknown.any():
                    with in_column(self.reads[index].name):
                        raise own.blame_row(lookup.unknown_id_error(slots[index], own.ids, unknown.argmax()))
                counts[index] = own.counts(known, unknown.sum())
                dense_shape = (len(frame), column.values_per_row)
                results[index] = (
                    Lists(own.offsets, vectors) if column.is_list else vectors.reshape(dense_shape)
                )
        self.counts.add(frame, counts)
        return [results[index] for index in range(len(slots))]
