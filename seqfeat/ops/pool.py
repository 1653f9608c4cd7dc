"""`pool`: each row's sequence to dense vectors."""

import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array, Positions, Texts, present
from seqfeat.backends.interface import Backend, Pooled, Pooler, Slot
from seqfeat.errors import RowError, UsageError, in_column
from seqfeat.io.formats.layout import ResultColumn
from seqfeat.io.rows import Rows
from seqfeat.ops.columns import Column, find_columns
from seqfeat.ops.pool_options import PoolOptions
from seqfeat.ops.sequences import (
    Sequences,
    check_weights,
    id_sequences,
    parallel_weights,
    split_weights,
    value_sequences,
)
from seqfeat.ragged import Ragged
from seqfeat.table import Table

TALLIES = ("pooled", "unknown_ids", "empty_rows", "infinite_float16")


@dataclass(frozen=True)
class Computed:
    results: list[Array]  # one for each result column
    tallies: Positions  # [input columns, TALLIES]


class Pool:
    """The options, checked against the input's schema and the table."""

    def __init__(self, options: PoolOptions, rows: Rows, table: Table | None) -> None:
        self.options, self.table = options, table
        self.columns = find_columns(options.column, rows, "--column")
        self.sequences = [
            id_sequences(column, table)
            if table
            else value_sequences(column, options.dim, rows, options.least_width)
            for column in self.columns
        ]
        self.weights = None if options.weights is None else _weights_column(options.weights, rows)
        self.results = [result for sequences in self.sequences for result in self._results_of(sequences)]

    @property
    def reads(self) -> list[Column]:
        return self.columns + ([self.weights] if self.weights else [])

    def result_type(self, sequences: Sequences) -> str:
        return self.options.dtype or ("float64" if sequences.is_float64 else "float32")

    def _results_of(self, sequences: Sequences) -> list[ResultColumn]:
        options, name = self.options, sequences.column.name
        if (sequences.width or 1) < options.least_width:
            raise UsageError(
                f"--cvm {options.cvm} needs vectors of at least {options.least_width} values, "
                f"and those of {name!r} have {sequences.width or 1}."
            )
        width = sequences.width and sequences.width - options.dropped_columns
        named = functools.partial(options.result_name, name, columns=len(self.columns))
        results = [
            ResultColumn(named(reducer), self.result_type(sequences), width) for reducer in options.reduce
        ]
        return results + [ResultColumn(named("count"), "int64")] * options.count


class RunningPool:
    """A `Pool` with its table on a device. Any number of threads may call `compute`."""

    def __init__(self, pool: Pool, backend: Backend) -> None:
        self._pool, self._options = pool, pool.options
        self._find_texts: Callable[[Texts], Positions] | None = None
        table = pool.table
        if table and isinstance(table.keys, Texts):
            # Strings are looked up on the host, so that only row numbers travel to a GPU.
            from seqfeat.backends.cpu.keys import KeyIndex

            index = KeyIndex(table)
            self._find_texts, table = index.positions, index.by_position
        self._pooler: Pooler = backend.pooler(table)

    def compute(self, rows: pa.Table) -> Computed:
        pool, options = self._pool, self._options
        weights = split_weights(pool.weights, rows) if pool.weights else None
        slots, entries = zip(
            *(self._slot(sequences, rows, weights) for sequences in pool.sequences), strict=True
        )

        # Slots that the same kernel can read go to it together: with a table, that is all of them.
        groups = defaultdict(list)
        for index, (sequences, slot) in enumerate(zip(pool.sequences, slots, strict=True)):
            vectors = () if pool.table else (slot.entries.dtype, sequences.width)
            groups[pool.result_type(sequences), *vectors].append(index)

        results: dict[int, list[Array]] = {}
        tallies = np.zeros((len(slots), len(TALLIES)), np.int64)
        for (result_type, *_), members in groups.items():
            pooled = self._pooler.pool(options.reduction(result_type), [slots[index] for index in members])
            if options.unknown == "error" and pooled.unknown.any():
                row, place = np.argwhere(pooled.unknown.T)[0]
                index = members[place]
                with in_column(pool.columns[index].name):
                    raise self._unknown_id_error(slots[index], entries[index], row, result_type)
            tallies[members] = _tallies(pooled, result_type)
            for place, index in enumerate(members):
                results[index] = [pooled.results[reducer][place] for reducer in options.reduce]
                results[index] += [pooled.counts[place]] * options.count
        return Computed([values for index in range(len(slots)) for values in results[index]], tallies)

    def _slot(
        self, sequences: Sequences, rows: pa.Table, all_weights: Ragged | None
    ) -> tuple[Slot, Array | Texts]:
        """The slot, and its entries as the user wrote them."""
        with in_column(sequences.column.name):
            ragged = sequences.split(sequences.column.of(rows))
            weights = None
            if all_weights and self._pool.weights:
                with in_column(self._pool.weights.name):
                    weights = parallel_weights(all_weights, ragged, sequences.column)
            if self._options.last is not None:
                ragged = ragged.last(self._options.last)
            if ragged.entries.null_count:
                wanted = present(ragged.entries)
                ragged, weights = ragged.where(wanted), None if weights is None else weights[wanted]
            with ragged.blaming_rows():
                entries = sequences.decode(ragged.entries)
        if isinstance(entries, Texts):
            assert self._find_texts
            return Slot(ragged.starts, ragged.ends, self._find_texts(entries), weights), entries
        return Slot(ragged.starts, ragged.ends, entries, weights), entries

    def _unknown_id_error(self, slot: Slot, entries: Array | Texts, row: int, result_type: str) -> RowError:
        """Finds which of the row's ids it was, by pooling each on its own."""
        positions = np.arange(slot.starts[row], slot.ends[row])
        table, reduction = self._pool.table, self._options.reduction(result_type)
        assert table
        last_column_only = replace(reduction, reducers=("sum",), cvm=False, first_column=table.width - 1)
        unknown = self._pooler.pool(last_column_only, [Slot(positions, positions + 1, slot.entries)]).unknown
        position = int(positions[unknown[0].argmax()])
        id_ = repr(entries[position]) if isinstance(entries, Texts) else int(entries[position])
        return RowError(row, f"id {id_} is not in {table.name}. --unknown skip or zero would let it pass.")


def _weights_column(name: str, rows: Rows) -> Column:
    column, *others = find_columns([name], rows, "--weights")
    if others:
        raise UsageError(f"--weights {name!r} matches {len(others) + 1} columns. Name one.")
    check_weights(column)
    return column


def _tallies(pooled: Pooled, result_type: str) -> Positions:
    infinite = np.zeros(len(pooled.counts), np.int64)
    if result_type == "float16":
        for values in pooled.results.values():
            infinite += (values.view(np.uint16) & 0x7FFF == 0x7C00).sum(axis=(1, 2))
    counts = pooled.counts
    return np.column_stack(
        [counts.sum(axis=1), pooled.unknown.sum(axis=1), (counts == 0).sum(axis=1), infinite]
    )
