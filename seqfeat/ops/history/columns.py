"""How the columns that `pool` names are read for a history, from the rows or from the events."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from seqfeat.data.arrays import is_list, is_text, leaf_type
from seqfeat.errors import DataError, UsageError
from seqfeat.inputs.bound import BoundColumn, SequenceColumn
from seqfeat.inputs.columns.reader import KeyKind
from seqfeat.inputs.columns.times import Ticks, as_times
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import IDS_NEED_TABLE, entry_type, id_sequences, with_id_type
from seqfeat.options.pool import PoolOptions


class HistoryColumn(NamedTuple):
    """One column, as ids, as values, or as both."""

    column: BoundColumn  # as it was named
    ids: SequenceColumn | None
    values: BoundColumn | None
    target: SequenceColumn | None  # in a form that can be compared with these ids

    @property
    def name(self) -> str:
        return self.column.name


def read_of(
    column: BoundColumn, source: Scope, rows: Scope, options: PoolOptions, table: TableInfo | None
) -> HistoryColumn:
    """`source` has the column, and `rows` have any target."""
    target = None if options.target is None else single(rows.find_one(options.target, "--target"), rows)
    ids = values = None
    if table:
        ids = id_sequences(column, table, source).column
        target = target and single(id_sequences(target, table, rows).column, rows)
    elif target:
        (ids, target), _ = comparable([(column, source), (target, rows)], "--target")
    if not table and (options.vector_reducers or not (ids or is_text(leaf_type(column.type)))):
        values = source.as_numbers(column, IDS_NEED_TABLE)
    elif not ids:  # only their times and number are wanted
        ids = source.as_ids(column, KeyKind(are_text=True), "")
    return HistoryColumn(
        column, ids_on_host(ids) if ids else None, values, ids_on_host(target) if target else None
    )


def ids_on_host(column: BoundColumn) -> SequenceColumn:
    """Declare ids, keys or times. Histories are sorted and searched on the host, so they stay there."""
    return SequenceColumn.of(column, "ids", on_host=True)


def comparable(sides: Sequence[tuple[BoundColumn, Scope]], flag: str) -> tuple[list[BoundColumn], bool]:
    """Two columns of ids, as integers or as strings; and whether as strings."""
    are_untyped = [bool(column.reader and column.reader.is_untyped) for column, _ in sides]
    typed = [
        column.type for (column, _), is_untyped in zip(sides, are_untyped, strict=True) if not is_untyped
    ]
    typed = [type_ for type_ in typed if not pa.types.is_null(leaf_type(type_))]
    are_text = any(is_text(leaf_type(type_)) for type_ in typed or [column.type for column, _ in sides])
    columns = [scope.as_ids(column, KeyKind(are_text), "") for column, scope in sides]
    for column in columns:
        entry = entry_type(column.type)
        if not (pa.types.is_null(entry) or (is_text(entry) if are_text else pa.types.is_integer(entry))):
            both = " and ".join(f"{scope.place_of(each)} is {each.type}" for each, scope in sides)
            raise DataError(f"{flag} needs integers on both sides, or strings on both, but {both}.")
    return [with_id_type(column, are_text) for column in columns], are_text


def single(column: BoundColumn, scope: Scope) -> BoundColumn:
    if is_list(column.type):
        raise DataError(f"{scope.place_of(column)} is {column.type}, but must hold one value in each row.")
    return stored(column)


def stored(column: BoundColumn) -> BoundColumn:
    if column.is_computed:
        raise UsageError(
            f"{column.name!r} is an earlier result, but keys, times and targets must be stored columns."
        )
    return column


class Times(NamedTuple):
    column: BoundColumn
    ticks: Ticks
    scope: Scope

    @property
    def place(self) -> str:
        return self.scope.place_of(self.column)


def times_of(column: BoundColumn, scope: Scope, are_lists: bool = False) -> Times:
    view = (stored(column) if are_lists else single(column, scope)).reader
    assert view
    view, ticks = as_times(scope.dataset, view, are_lists)
    if is_list(entry_type(view.type)):
        raise DataError(f"{scope.place_of(column)} is {column.type}, not a list of times.")
    return Times(column.with_reader(view), ticks, scope)
