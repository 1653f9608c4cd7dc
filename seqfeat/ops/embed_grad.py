"""`embed-grad`: for each row of the table, the sum of the gradients of its occurrences."""

from typing import NamedTuple

import numpy as np

from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.backends.interface import Backend, Reduction, Segments
from seqfeat.data.arrays import Array, is_list
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Values
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import RowError, in_column
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.columns import Batch, Scope
from seqfeat.ops.embed import Places
from seqfeat.ops.feature import Counts, Device, Feature, MemoryEstimate, Result, StartedFeature, cast
from seqfeat.ops.grouping import stable_sort
from seqfeat.ops.lookup import needs_of, row_finder, shown_id, unknown_id_error
from seqfeat.ops.sequences import id_sequences, value_sequences
from seqfeat.options.embed import EmbedGradOptions


class EmbedGrad(Feature):
    gathers = True

    def __init__(self, options: EmbedGradOptions, scope: Scope, table: TableInfo) -> None:
        self.options, self.table = options, table
        self.ids = id_sequences(scope.find_one(options.column, "--column"), table, scope)
        self.reads = ids, grad = self.ids.column, scope.as_numbers(scope.find_one(options.grad, "--grad"))
        self.gradients = value_sequences(grad, table.width, cuts_lists=is_list(grad.type), called="width")
        dtype = options.result_type(self.ids.is_float64 or self.gradients.is_float64)
        name = "grad" if options.name is None else options.result_name(ids.name, "grad")
        self.results = [Result(ResultColumn(name, dtype, table.width), grad.name)]
        self.counts = Counts(options.op, [ids.name])
        self.own_rows = table.key_rows()
        self.keys = self.own_rows.names

    def needs(self) -> list[MemoryEstimate]:
        sums = MemoryEstimate(
            f"the gradient of {self.table.name}", 0, 8 * self.table.length * self.table.width
        )
        return [needs_of(self.table), sums]

    def start(self, device: Device, resident: bool) -> StartedFeature:
        sums = _Sums(self, device.for_chunks, device.for_tables)
        return StartedFeature(sums.finished_rows, gatherer=sums)


class _Occurrences(NamedTuple):
    """One chunk's, grouped by the table's row."""

    rows: Array
    slot: Segments
    gradients: EmbeddingTable


class _Sums:
    """One running float64 sum for each row, fed in input order, so that no bit depends on the chunks."""

    def __init__(self, feature: EmbedGrad, for_chunks: Backend, for_sums: Backend) -> None:
        self._feature, self._backend, self._for_sums = feature, for_chunks, for_sums
        self._find = row_finder(feature.table.loaded, for_chunks)
        self._sums = for_chunks.xp.zeros((feature.table.length, feature.table.width), np.float64)

    def prepare(self, frame: Batch) -> tuple[_Occurrences, int]:
        feature, backend = self._feature, self._backend
        places = Places.of(feature.ids, frame, feature.options)
        gradients = backend.to_device(self._gradients(frame, places))
        in_order, order = stable_sort(backend, self._rows_of(places, frame), feature.table.length)
        # Padding and unknown ids are negative, so they come first, and start no segment.
        is_first = in_order >= 0
        is_first[1:] &= in_order[1:] != in_order[:-1]
        starts = backend.where_true(is_first)
        offsets = np.append(backend.to_host(starts), len(order))
        slot = Segments(offsets[:-1], offsets[1:], order)
        return _Occurrences(
            in_order[starts], slot, EmbeddingTable("gradients", gradients)
        ), gradients.nbytes + order.nbytes

    def absorb(self, prepared: _Occurrences) -> None:
        rows, slot, gradients = prepared
        carrying = Segments(slot.starts, slot.ends, slot.entries, carried=self._sums.take(rows, axis=0))
        pooled = self._for_sums.pooler(gradients).pool(
            Reduction(("sum",), "float64"), [carrying], resident=True
        )
        self._sums[rows] = pooled.results["sum"][0]

    def finished_rows(self, frame: Batch) -> list[Values]:
        own = self._sums[frame.position : frame.position + len(frame)]
        return [cast(self._backend, own, self._feature.results[0].column.dtype)]

    def _gradients(self, frame: Batch, places: Places) -> Array:
        gradients, width = self._feature.gradients, self._feature.table.width
        with in_column(gradients.column.name):
            ragged = gradients.of(frame)
            vectors = gradients.vectors(ragged)
            given, wanted = ragged.lengths * vectors.shape[1], np.diff(places.offsets) * width
            if len(wrong := np.flatnonzero(given != wanted)):
                row = wrong[0]
                shape = f"{wanted[row] // width} x {width}"
                raise RowError(row, f"the gradient has {given[row]} values, but embed's result has {shape}.")
        return vectors.reshape(len(places.positions), width)

    def _rows_of(self, places: Places, frame: Batch) -> Array:
        feature, backend = self._feature, self._backend
        rows: Array = backend.xp.full(len(places.positions), PADDING, np.int64)
        with_id = np.flatnonzero(places.has_id)
        if len(with_id):
            positions = backend.to_device(places.positions[with_id])
            rows[backend.to_device(with_id)] = self._find(places.ids)[positions]
        is_known, is_unknown = backend.to_host(rows >= 0), backend.to_host(rows == UNKNOWN)
        if feature.options.unknown == "error" and is_unknown.any():
            place = int(is_unknown.argmax())
            id_ = shown_id(places.ids, int(places.positions[place]))
            with in_column(feature.ids.column.name):
                raise places.blame_row(unknown_id_error(place, id_, feature.table.name))
        feature.counts.add(frame, places.counts(is_known, is_unknown.sum()))
        return rows
