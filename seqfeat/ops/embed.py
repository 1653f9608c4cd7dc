"""`embed` looks ids up. Each id is a segment of its own, from which the pooler takes the first entry."""

import functools
from collections import defaultdict
from typing import Any, Self

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.reduction import MAX_SLOTS, Reduction, Segments
from seqfeat.data.arrays import Array, Positions, is_list, offsets_of
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Ragged, Values, compact
from seqfeat.frozen import Frozen
from seqfeat.inputs.bound import BoundColumn
from seqfeat.ops.feature import Counts, Feature, Result, StartedFeature
from seqfeat.ops.lookup import DeviceTable, SharedTable
from seqfeat.ops.rounding import RoundingWatch
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import id_sequences
from seqfeat.options.embed import EmbedOptions, LookupOptions


class Places(Frozen):
    """A place is one vector of the result. Row `r` has the places from `offsets[r]` to `offsets[r + 1]`."""

    offsets: Positions
    positions: Positions  # of each place's id, among the column's entries
    has_id: Array  # false for a null, and for what --pad adds

    @classmethod
    def of(cls, ids: Ragged[Any], options: LookupOptions) -> Self:
        """Lay out the result for a column of ids, on the column's device."""
        starts = ids.starts_of_last(options.last)
        if options.pad and options.last:
            offsets = np.arange(len(ids) + 1, like=starts) * options.last
            positions = starts[:, None] + np.arange(options.last, like=starts)
            positions, has_id = positions.ravel(), (positions < ids.ends[:, None]).ravel()
        else:
            offsets, positions = compact(starts, ids.ends)
            has_id = np.ones_like(positions, np.bool_)
        if ids.valid is not None:
            has_id &= ids.valid[np.minimum(positions, len(ids.entries) - 1)]
        return cls(offsets, np.minimum(positions, len(ids.entries), out=positions), has_id)

    def counts(self, is_known: Array, unknown: int) -> list[int]:
        """Return the numbers of ids, of unknown ids, and of rows with no known id."""
        known_before = offsets_of(is_known)[self.offsets]
        return [int(known_before[-1]) + unknown, unknown, int((known_before[1:] == known_before[:-1]).sum())]


def _in_float64(table: DeviceTable, slot: Segments) -> list[Array]:
    return [table.pooler.pool(Reduction(("first",), "float64"), [slot]).results["first"][0]]


class Embed(Feature):
    """This feature returns each id's vector, and zeros for padding, nulls and unknown ids."""

    def __init__(self, options: EmbedOptions, scope: Scope, table: SharedTable) -> None:
        self._options, self._table = options, table
        self._dtype = options.result_type(table.info.is_float64)
        self._watch = RoundingWatch.of_table(table.info, options.dtype)
        columns = scope.find(options.column, "--column")
        self.inputs = [id_sequences(column, table.info, scope) for column in columns]
        self.results = [self._result_of(column) for column in self.reads]
        self.counts = Counts(options.op, [column.name for column in self.reads])

    def start(self, backend: Backend) -> StartedFeature:
        return StartedFeature(functools.partial(self._compute, backend, self._table.on(backend)))

    def _result_of(self, column: BoundColumn) -> Result:
        """Describe a column's result: one vector for single or padded ids, and else a list of vectors."""
        options, width, categories = self._options, self._table.info.width, self._table.info.categories
        name = options.result_name(column.name, "emb", columns=len(self.inputs))
        if options.pad or not is_list(column.type):
            vectors = options.last if options.pad and options.last else 1
            return Result(
                ResultColumn(name, self._dtype, vectors * width, categories=categories), column.name
            )
        ids, per_row = column.size, (options.last or np.inf) * width
        size = ids and ids._replace(growth=ids.growth * width, per_row=min(per_row, ids.per_row * width))
        return Result(
            ResultColumn(name, self._dtype, width, is_list=True, categories=categories), column.name, size
        )

    def _compute(self, backend: Backend, table: DeviceTable, batch: Batch) -> list[Values]:
        """Look up every column's ids. Columns with equally many places go to the kernel together."""
        ids = [column.read(batch) for column in self.inputs]
        places, slots, launches = [Places.of(each, self._options) for each in ids], [], defaultdict(list)
        for index, own in enumerate(places):
            entries = table.entries(ids[index].entries, self.inputs[index].column.type)
            slots.append(Segments(own.positions, own.positions + own.has_id, entries))
            launches[len(own.positions), index // MAX_SLOTS].append(index)

        results: dict[int, Values] = {}
        counts, reduction = np.zeros_like(self.counts.totals), Reduction(("first",), self._dtype)
        for members in launches.values():
            pooled = table.pooler.pool(reduction, [slots[index] for index in members])
            tally = backend.tally(pooled)
            for slot, index in enumerate(members):
                own, result, vectors = places[index], self.results[index], pooled.results["first"][slot]
                if self._options.unknown == "error" and tally.unknown[slot]:
                    position = int(own.positions[int(tally.first_unknown_row[slot])])
                    raise table.first_unknown_error(backend.to_host(ids[index]), position, result.source)
                if self._watch:
                    self._watch.check([], [vectors], functools.partial(_in_float64, table, slots[index]))
                counts[index] = own.counts(pooled.counts[slot], int(tally.unknown[slot]))
                if result.column.is_list:
                    results[index] = Ragged(own.offsets, vectors)
                else:
                    results[index] = vectors.reshape(len(batch), result.column.values_per_row)
        self.counts.add(batch, counts)
        return [results[index] for index in range(len(slots))]
