"""`embed-grad` sums, for each row of the table, the gradients of that row's occurrences."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.ids import PADDING, UNKNOWN
from seqfeat.data.arrays import Array, first_true, is_list, where_true
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Ragged, Values
from seqfeat.errors import RowError
from seqfeat.inputs.tables.rows import with_other_columns
from seqfeat.ops.embed import Places
from seqfeat.ops.feature import Counts, Feature, MemoryEstimate, Result, StartedFeature
from seqfeat.ops.lookup import SharedTable, memory_of, row_finder, shown_id, unknown_id_error
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import id_sequences, read_without_nulls, value_sequences
from seqfeat.options.embed import EmbedGradOptions


class EmbedGrad(Feature):
    """This feature reads the whole input, and then writes one row for each row of the table."""

    aggregates = can_be_partitioned = True

    def __init__(self, options: EmbedGradOptions, scope: Scope, shared: SharedTable) -> None:
        self.options = options
        self.table = table = shared.info
        self.ids = id_sequences(scope.find_one(options.column, "--column"), table, scope)
        grad = scope.as_numbers(scope.find_one(options.grad, "--grad"))
        self.gradients = value_sequences(grad, table.width, cut_by="width" if is_list(grad.type) else None)
        self.inputs = ids, _ = self.ids, self.gradients
        dtype = options.result_type(self.ids.is_float64 or self.gradients.is_float64)
        name = "grad" if options.name is None else options.result_name(ids.name, "grad")
        self.results = [
            Result(ResultColumn(name, dtype, table.width, categories=table.categories), grad.name)
        ]
        self.counts = Counts(options.op, [ids.name])
        self.own_dataset, self.keys = with_other_columns(table), table.key_dataset().names
        self.vectors = [name for name in self.own_dataset.names if name not in self.keys]

    def memory(self) -> list[MemoryEstimate]:
        size = 8 * self.table.length * self.table.width
        return [memory_of(self.table), MemoryEstimate(f"the gradient of {self.table.name}", 0, size)]

    def start(self, backend: Backend) -> StartedFeature:
        sums = _Sums(self, backend)
        return StartedFeature(sums.finished_rows, aggregator=sums)


class _Sums:
    """This aggregator adds to one float64 sum per row, in input order."""

    def __init__(self, feature: EmbedGrad, backend: Backend) -> None:
        self._feature, self._backend, self._occurrences = feature, backend, Occurrences(feature, backend)
        self._sums = backend.xp.zeros((feature.table.length, feature.table.width), np.float64)
        self._adder = backend.row_adder(self._sums)

    def prepare(self, batch: Batch) -> tuple[Any, int]:
        rows, gradients = self._occurrences.of(batch)
        return self._adder.prepare(rows, gradients), gradients.nbytes + 2 * rows.nbytes

    def merge(self, prepared: Any) -> Callable[[], None] | None:
        return self._adder.add(prepared)

    def finish(self) -> None:
        """Do nothing, because the sums are the result."""

    def finished_rows(self, batch: Batch) -> list[Values]:
        sums = self._sums[batch.position : batch.position + len(batch)]
        return [self._backend.cast(sums, self._feature.results[0].column.dtype)]


class Occurrences:
    """This class finds the table's row and the gradient of each place in embed's result."""

    def __init__(self, feature: EmbedGrad, backend: Backend) -> None:
        self._feature, self._backend = feature, backend
        self._find = row_finder(feature.table.addressed, backend, feature.ids.column.type)

    def of(self, batch: Batch) -> tuple[Array, Array]:
        """Return the rows, which are negative where a place has none, and the gradients."""
        ids = self._feature.ids.read(batch)
        places = Places.of(ids, self._feature.options)
        gradients = self._gradients(batch, places)
        return self._table_rows(ids, places, batch), gradients

    def _gradients(self, batch: Batch, places: Places) -> Array:
        """Return a gradient for each place, and raise unless every row has the shape of embed's result."""
        column, width = self._feature.gradients, self._feature.table.width
        ragged = read_without_nulls(column, batch)
        given, vectors = ragged.lengths.astype(np.int64) * ragged.entries.shape[1], np.diff(places.offsets)
        if (row := first_true(given != vectors * width)) is not None:
            shapes = f"{int(given[row])} values, but embed's result has {int(vectors[row])} x {width}"
            raise RowError(row, f"the gradient has {shapes}.", column.name)
        return ragged.entries.reshape(len(places.positions), width)

    def _table_rows(self, ids: Ragged[Any], places: Places, batch: Batch) -> Array:
        """Return the table's row for each place, or UNKNOWN or PADDING, and count the ids."""
        feature = self._feature
        rows: Array = self._backend.xp.full(len(places.positions), PADDING, np.int64)
        if len(with_id := where_true(places.has_id)):
            rows[with_id] = self._find(ids.entries)[places.positions[with_id]]
        is_unknown = rows == UNKNOWN
        if feature.options.unknown == "error" and (place := first_true(is_unknown)) is not None:
            position = int(places.positions[place])
            id_ = shown_id(ids.entries, position)
            raise unknown_id_error(ids.row_of(position), id_, feature.table.name, feature.ids.name)
        feature.counts.add(batch, places.counts(rows >= 0, int(is_unknown.sum())))
        return rows
