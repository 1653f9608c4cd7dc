"""`pool`: each row's sequence to dense vectors."""

import functools
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from seqfeat.backends.devices import Workload
from seqfeat.backends.interface import Pooler, Reduction, Segments
from seqfeat.data.arrays import Array, Texts, valid_mask
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Ragged, Values
from seqfeat.errors import UsageError, in_column
from seqfeat.ops.columns import Batch, BoundColumn, Scope
from seqfeat.ops.feature import Counts, Device, Feature, Result, StartedFeature
from seqfeat.ops.lookup import DeviceTable, SharedTable
from seqfeat.ops.sequences import (
    IDS_NEED_TABLE,
    Sequences,
    check_weights,
    entries_of,
    id_sequences,
    parallel_weights,
    value_sequences,
    vector_width,
)
from seqfeat.options.pool import REDUCERS, PoolOptions

_WITHOUT_TABLE = " Without --table, a column's own values are pooled."


def values_of(column: BoundColumn, scope: Scope, options: PoolOptions) -> Sequences:
    width = options.dim or vector_width(column, scope)
    if width == 0 and any(map(len, scope.peek(column))):
        raise UsageError(
            f"column {column.name!r} holds no vector to take the width from. Give it with --dim."
        )
    return value_sequences(column, width or options.least_width, cuts_lists=options.dim is not None)


def find_weights(options: PoolOptions, scope: Scope) -> BoundColumn | None:
    if options.weights is None:
        return None
    check_weights(weights := scope.as_numbers(scope.find_one(options.weights, "--weights")))
    return weights


def results_of(options: PoolOptions, name: str, width: int | None, dtype: str, columns: int) -> list[Result]:
    """Of one of `columns` columns, by reducer and then by window."""
    if (width or 1) < options.least_width:
        raise UsageError(
            f"--cvm {options.cvm} needs vectors of at least {options.least_width} values, "
            f"and those of {name!r} have {width or 1}."
        )
    named = functools.partial(options.result_name, name, columns=columns, results_each=len(options.suffixes))
    widths = dict.fromkeys(REDUCERS, width and width - options.dropped_columns)
    return [
        Result(ResultColumn(named(suffix), "int64" if kind == "count" else dtype, widths.get(kind)), name)
        for suffix, kind in options.suffixes
    ]


def reduction_of(options: PoolOptions, result_type: str) -> Reduction:
    return Reduction(
        options.vector_reducers,
        result_type,
        options.empty,
        options.pad_value,
        unknown_as_zero=options.unknown == "zero",
        cvm=options.cvm == "keep",
        first_column=options.dropped_columns,
    )


class Pool(Feature):
    def __init__(self, options: PoolOptions, scope: Scope, table: SharedTable | None) -> None:
        options.check_table(is_given=table is not None)
        self._options, self._table = options, table
        self._sequences = [
            id_sequences(column, table.header, scope, _WITHOUT_TABLE)
            if table
            else values_of(scope.as_numbers(column, IDS_NEED_TABLE), scope, options)
            for column in scope.find(options.column, "--column")
        ]
        self._columns = [sequences.column for sequences in self._sequences]
        self._weights = find_weights(options, scope)
        self.reads = self._columns + ([self._weights] if self._weights else [])
        self.results = [
            result
            for each in self._sequences
            for result in results_of(
                options,
                each.column.name,
                each.width,
                options.result_type(each.is_float64),
                len(self._columns),
            )
        ]
        self.counts = Counts(options.op, [column.name for column in self._columns])

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        if not self._table:
            return Workload()
        ids, header = sum(map(count, self._columns)), self._table.header
        has_integer_keys = header.key_type is not None and not header.has_text_keys
        return Workload(ids * header.width, probed=ids * has_integer_keys)

    def start(self, device: Device, resident: bool) -> StartedFeature:
        lookup = self._table.on(device) if self._table else None
        pooler = lookup.pooler if lookup else device.for_chunks.pooler(None)
        return StartedFeature(functools.partial(self._compute, pooler, lookup, resident))

    def _compute(
        self, pooler: Pooler, lookup: DeviceTable | None, resident: bool, frame: Batch
    ) -> list[Values]:
        options = self._options
        weights = entries_of(self._weights, frame) if self._weights else None
        slots, entries = zip(
            *(self._slot(each, frame, weights, lookup) for each in self._sequences), strict=True
        )

        # Slots that the same kernel can read go to it together: with a table, that is all of them.
        groups = defaultdict(list)
        for index, (sequences, slot) in enumerate(zip(self._sequences, slots, strict=True)):
            vectors = () if lookup else (slot.entries.dtype, sequences.width)
            groups[options.result_type(sequences.is_float64), *vectors].append(index)

        results: dict[int, list[Array]] = {}
        counts = np.zeros_like(self.counts.totals)
        for (result_type, *_), members in groups.items():
            pooled = pooler.pool(
                reduction_of(options, result_type), [slots[index] for index in members], resident
            )
            if lookup and options.unknown == "error" and pooled.unknown.any():
                row, place = np.argwhere(pooled.unknown.T)[0]
                index = members[place]
                with in_column(self._columns[index].name):
                    raise lookup.unknown_id_error(slots[index], entries[index], row)
            unknown = pooled.unknown.sum(axis=1)
            ids = pooled.counts.sum(axis=1) + (0 if options.unknown == "zero" else unknown)
            counts[members] = np.column_stack([ids, unknown, (pooled.counts == 0).sum(axis=1)])
            for place, index in enumerate(members):
                results[index] = [pooled.results[reducer][place] for reducer in options.reduce]
                results[index] += [pooled.counts[place]] * options.count
        self.counts.add(frame, counts)
        return [values for index in range(len(slots)) for values in results[index]]

    def _slot(
        self, sequences: Sequences, frame: Batch, all_weights: Ragged | None, lookup: DeviceTable | None
    ) -> tuple[Segments, Array | Texts]:
        """The slot, and its entries as the user wrote them."""
        with in_column(sequences.column.name):
            ragged = sequences.of(frame)
            weights = None
            if all_weights and self._weights:
                with in_column(self._weights.name):
                    weights = parallel_weights(all_weights, ragged, sequences.column)
            if self._options.last is not None:
                ragged = ragged.last(self._options.last)
            if ragged.entries.null_count:
                wanted = valid_mask(ragged.entries)
                ragged, weights = ragged.where(wanted), None if weights is None else weights[wanted]
            with ragged.map_errors_to_rows():
                entries = sequences.decode(ragged.entries)
        for_pooler = lookup.entries(entries) if lookup else entries
        assert not isinstance(for_pooler, Texts)
        return Segments(ragged.starts, ragged.ends, for_pooler, weights), entries
