"""`pool` reduces each row's sequence to dense vectors."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from seqfeat.backends.base import Backend
from seqfeat.backends.devices import Workload
from seqfeat.backends.reduction import MAX_SLOTS, Pooled, Pooler, Reduction, Segments
from seqfeat.data.arrays import Array, is_number, where_true
from seqfeat.data.batch import Batch
from seqfeat.data.layout import ResultColumn
from seqfeat.data.ragged import Values
from seqfeat.errors import DataError, UsageError
from seqfeat.inputs.bound import BoundColumn, SequenceColumn
from seqfeat.ops import cvm
from seqfeat.ops.feature import Counts, Feature, Result, StartedFeature
from seqfeat.ops.lookup import DeviceTable, SharedTable
from seqfeat.ops.rounding import RoundingWatch
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import (
    IDS_NEED_TABLE,
    entry_type,
    id_sequences,
    parallel_weights,
    value_sequences,
    vector_width,
)
from seqfeat.options.pool import REDUCERS, PoolOptions

_WITHOUT_TABLE = " Without --table, a column's own values are pooled."


def values_of(column: BoundColumn, scope: Scope, options: PoolOptions) -> SequenceColumn:
    """Declare a column whose own numbers or vectors are pooled."""
    width = options.dim or vector_width(column, scope)
    if width == 0 and any(map(len, scope.peek(column))):
        raise UsageError(
            f"column {column.name!r} holds no vector to take the width from. Give it with --dim."
        )
    return value_sequences(column, width or options.min_width, "--dim" if options.dim else None)


def find_weights(options: PoolOptions, scope: Scope, on_host: bool = False) -> SequenceColumn | None:
    """Declare the column of --weights, if one is given."""
    if options.weights is None:
        return None
    column = scope.as_numbers(scope.find_one(options.weights, "--weights"))
    if not is_number(entry_type(column.type)):
        raise DataError(f"--weights {column.name!r} is {column.type}, not a list of numbers.")
    return SequenceColumn.of(column, "numbers", on_host)


def results_of(
    options: PoolOptions, name: str, width: int | None, dtype: str, columns: int, table: SharedTable | None
) -> list[Result]:
    """Return the results for one of the `columns` pooled columns, by reducer and then by window."""
    if (width or 1) < options.min_width:
        raise UsageError(
            f"--cvm {options.cvm} needs vectors of at least {options.min_width} values, "
            f"and those of {name!r} have {width or 1}."
        )
    named = functools.partial(options.result_name, name, columns=columns, results_each=len(options.suffixes))
    widths = dict.fromkeys(
        REDUCERS, width and width - cvm.replaced_columns(options) + len(cvm.logarithms(options))
    )
    widths["sim_hist"] = options.histogram_bins
    categories = table.info.categories if table else None
    places = dict.fromkeys(REDUCERS, None if options.cvm else categories)
    return [
        Result(
            ResultColumn(
                named(suffix),
                "int64" if kind in ("count", "distinct") else dtype,
                widths.get(kind),
                categories=places.get(kind),
            ),
            name,
            logarithms=len(cvm.logarithms(options)) if kind == "sum" and np.isfinite(options.empty) else 0,
        )
        for suffix, kind in options.suffixes
    ]


def reduction_of(options: PoolOptions, result_type: str, table: DeviceTable | None) -> Reduction:
    """Translate the options into what the kernel is told."""
    is_later = cvm.comes_after_pooling(options, table)
    return Reduction(
        options.vector_reducers,
        "float32" if is_later and result_type == "float16" else result_type,  # counters outgrow float16
        options.empty,
        options.pad_value,
        unknown_as_zero=options.unknown == "zero",
        cvm=options.cvm == "keep",
        first_column=options.counters if options.cvm == "drop" and not is_later else 0,
    )


class Pool(Feature):
    """This feature pools columns whose rows hold their own sequences, with no times and no target."""

    def __init__(self, options: PoolOptions, scope: Scope, table: SharedTable | None) -> None:
        options.check_table(is_given=table is not None)
        self._options, self._table = options, table
        self._sequences = [
            id_sequences(column, table.info, scope, _WITHOUT_TABLE)
            if table
            else values_of(scope.as_numbers(column, IDS_NEED_TABLE), scope, options)
            for column in scope.find(options.column, "--column")
        ]
        self._weights = find_weights(options, scope)
        self.inputs = self._sequences + ([self._weights] if self._weights else [])
        self._dtypes = [options.result_type(each.is_float64) for each in self._sequences]
        self._watches = [
            RoundingWatch.of_table(table.info, options.dtype)
            if table
            else RoundingWatch.of([each.column], options.dtype)
            for each in self._sequences
        ]
        self.results = [
            result
            for each, dtype in zip(self._sequences, self._dtypes, strict=True)
            for result in results_of(options, each.name, each.width, dtype, len(self._sequences), table)
        ]
        self.counts = Counts(options.op, [each.name for each in self._sequences])

    def workload(self, count: Callable[[BoundColumn], float]) -> Workload:
        """Count the table values that the ids gather. Without a table, a GPU would gain nothing."""
        if not self._table:
            return Workload()
        ids, info = sum(count(each.column) for each in self._sequences), self._table.info
        has_integer_keys = info.key_type is not None and not info.has_text_keys
        return Workload(ids * info.width, probed=ids * has_integer_keys)

    def start(self, backend: Backend) -> StartedFeature:
        table = self._table.on(backend) if self._table else None
        pooler = table.pooler if table else backend.pooler(None)
        return StartedFeature(functools.partial(self._compute, backend, pooler, table))

    def _compute(
        self, backend: Backend, pooler: Pooler, table: DeviceTable | None, batch: Batch
    ) -> list[Values]:
        """Pool every column. Those that one kernel can read go to it together: with a table, all of them."""
        options, slots = self._options, [self._segments(each, batch, table) for each in self._sequences]
        launches = defaultdict(list)
        for index, (slot, dtype) in enumerate(zip(slots, self._dtypes, strict=True)):
            form = None if table else (slot.entries.dtype, slot.entries.shape[1])
            launches[dtype, form, index // MAX_SLOTS].append(index)

        results: dict[int, list[Array]] = {}
        counts = np.zeros_like(self.counts.totals)
        for (dtype, _, _), members in launches.items():
            pooled = self._pool(backend, pooler, table, [slots[index] for index in members], dtype)
            tally = backend.tally(pooled)
            if table and options.unknown == "error" and tally.unknown.any():
                column = self._sequences[members[tally.first_unknown_row.argmin()]]
                ids = backend.to_host(column.read(batch))
                start = ids.starts_of_last(options.last)[tally.first_unknown_row.min()]
                raise table.first_unknown_error(ids, start, column.name)
            entries = tally.pooled + (0 if options.unknown == "zero" else tally.unknown)
            counts[members] = np.column_stack([entries, tally.unknown, tally.empty_rows])
            for place, index in enumerate(members):
                results[index] = [pooled.results[reducer][place] for reducer in options.reduce]
                if watch := self._watches[index]:
                    watch.check(
                        [slots[index].entries],
                        results[index],
                        functools.partial(self._in_float64, backend, pooler, table, slots[index]),
                    )
                results[index] += [pooled.counts[place]] * options.count
        self.counts.add(batch, counts)
        return [values for index in range(len(slots)) for values in results[index]]

    def _pool(
        self, backend: Backend, pooler: Pooler, table: DeviceTable | None, slots: list[Segments], dtype: str
    ) -> Pooled:
        pooled = pooler.pool(reduction_of(self._options, dtype, table), slots)
        if not cvm.comes_after_pooling(self._options, table):
            return pooled
        sums, counts = pooled.results["sum"], pooled.counts.reshape(-1)
        results = cvm.transformed(
            backend, sums.reshape(len(counts), sums.shape[2]), counts, self._options, dtype
        )
        return replace(pooled, results={"sum": results.reshape(*sums.shape[:2], results.shape[1])})

    def _in_float64(
        self, backend: Backend, pooler: Pooler, table: DeviceTable | None, slot: Segments
    ) -> list[Array]:
        """Return what each reducer would give with --dtype float64."""
        results = self._pool(backend, pooler, table, [slot], "float64").results
        return [results[reducer][0] for reducer in self._options.reduce]

    def _segments(self, column: SequenceColumn, batch: Batch, table: DeviceTable | None) -> Segments:
        """Return a segment for each row: its entries within --last, without the nulls among them."""
        ragged, weights = column.read(batch), None
        if self._weights:
            weights = parallel_weights(self._weights.read(batch), ragged, (self._weights.name, column.name))
        starts, ends = ragged.starts_of_last(self._options.last), ragged.ends
        entries = table.entries(ragged.entries, column.column.type) if table else ragged.entries
        valid = ragged.valid
        if not table and (edit := cvm.CvmEdit.of(self._options)):
            if (is_left_out := edit.is_left_out(entries)) is not None:
                valid = ~is_left_out if valid is None else valid & ~is_left_out
            entries = edit.rounded(entries)
        if valid is None:
            return Segments(starts, ends, entries, weights)
        kept = where_true(valid)
        weights = None if weights is None else weights[kept]
        return Segments(np.searchsorted(kept, starts), np.searchsorted(kept, ends), entries[kept], weights)
