"""These functions check a column's type, and declare it as sequences of ids, numbers or vectors."""

import re
from dataclasses import replace
from typing import Any

import pyarrow as pa

from seqfeat.context import warn
from seqfeat.data.arrays import Array, first_true, is_list, is_number, is_text, leaf_type, plain_type
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Ragged, first_length
from seqfeat.errors import DataError, RowError, UsageError, counted, listed
from seqfeat.inputs.bound import BoundColumn, SequenceColumn
from seqfeat.inputs.columns.compound import padding_to_null
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_lists
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.scope import Scope
from seqfeat.storage.limits import check_width

IDS_NEED_TABLE = " Ids need --table, unless they are only counted with --reduce distinct."


def id_sequences(column: BoundColumn, table: TableInfo, scope: Scope, remedy: str = "") -> SequenceColumn:
    """Declare a column as ids, and raise unless they suit the table's keys."""
    stored, column = (
        column,
        scope.as_ids(column, _hashed_as(column, table, scope) if table.hash else table.keys, remedy),
    )
    entry = entry_type(column.type)
    table.check_ids(scope.place_of(column), entry, _field_advice(column) or remedy)
    if table.hash:
        column = _checked_for_hashing(column, stored, table, scope)
    elif table.leading_keys:
        column = _in_compound_key(column, table, scope)
    elif column.reader and column.reader.is_untyped and is_text(column.type):
        from seqfeat.formats.text.lists import reject_unsplit_lists

        if not scope.dataset.options.has_single_values:
            checked = column.reader.with_cast(column.type, reject_unsplit_lists, table.among_keys)
            column = column.with_reader(checked)
    column = with_id_type(column, table.has_text_keys)
    return SequenceColumn(column, "ids", is_list(column.type), table.width, table.is_float64)


def _hashed_as(column: BoundColumn, table: TableInfo, scope: Scope) -> KeyKind:
    """Return whether ids are hashed as strings. A hashed table has no keys, so the column decides."""
    are_integers = bool(column.reader and scope.dataset.has_integers_with_na(column.reader.stored))
    reader = column.reader and column.reader.is_untyped and as_lists(scope.dataset, column.reader)
    if reader and reader.parses_lists:
        first = next(reader.peek(scope.dataset), None)
        entries = Ragged.of_lists(first).entries.drop_null()[:1000].to_pylist() if first is not None else []
        are_integers = bool(entries) and all(
            re.fullmatch(r"0|-?[1-9][0-9]{0,19}", str(each)) for each in entries
        )
    return KeyKind(is_text(leaf_type(column.type)) and table.hash != "mod" and not are_integers)


def _checked_for_hashing(
    column: BoundColumn, stored: BoundColumn, table: TableInfo, scope: Scope
) -> BoundColumn:
    """Guard against ids that would hash without complaint, but not as they did in training."""
    reader, options = column.reader, scope.dataset.options
    if table.padding_id is not None and is_text(leaf_type(column.type)):
        raise UsageError(f"--padding-idx is a number, but {scope.place_of(column)} holds strings.")
    is_typed = not (reader and reader.is_untyped) and pa.types.is_integer(leaf_type(stored.type))
    if table.hash == "spark" and pa.types.is_integer(leaf_type(column.type)) and not is_typed:
        warn(
            f"{scope.place_of(column)} has no integer type of its own, and was hashed as Spark's long. "
            "Spark hashes an int to another row, so if the ids were those, store them as int32 in Parquet."
        )
    if not (
        reader
        and reader.is_untyped
        and is_text(column.type)
        and options.holds == "rows"
        and not options.list_separator
    ):
        return column
    from seqfeat.formats.text.lists import reject_separators

    return column.with_reader(reader.with_cast(column.type, reject_separators))


def with_id_type(column: BoundColumn, are_text: bool) -> BoundColumn:
    """Cast a column that has no type, because it holds only nulls, to strings or integers."""
    if not column.reader or not pa.types.is_null(leaf_type(column.type)):
        return column
    return column.with_reader(column.reader.with_arrow_cast(pa.large_string() if are_text else pa.int64()))


def _in_compound_key(column: BoundColumn, table: TableInfo, scope: Scope) -> BoundColumn:
    """Join each id to the key's other parts, which come from the row's columns of the same names."""
    leading: list[ColumnReader] = []
    for part in table.leading_keys:
        own = scope.as_ids(scope.find_one(part.key_name or "", "--key"), part.keys, "")
        part.check_ids(scope.place_of(own), own.type, " The last --key is the one that the ids stand for.")
        leading += filter(None, [own.reader])
    if not column.reader or len(leading) < len(table.leading_keys):
        raise UsageError("a compound key is made of stored columns, and not of earlier results.")
    if table.padding_id is not None:
        unpadded = column.reader.with_cast(entry_type(column.type), padding_to_null, table.padding_id)
        column = replace(column, reader=unpadded)
    return column.after(leading)


def vector_width(column: BoundColumn, scope: Scope) -> int | None:
    """Return the width of a column's vectors: None for plain numbers, and 0 if no row holds a vector."""
    _check_values(column)
    entry = entry_type(column.type)
    vector = entry if is_list(entry) else column.type
    if pa.types.is_fixed_size_list(vector):
        if vector.list_size == 0:
            raise DataError(f"column {column.name!r} is {column.type}, whose vectors hold no values.")
        check_width(f"column {column.name!r}", vector.list_size)
        return int(vector.list_size)
    if not is_list(entry):
        return None
    widths = (first_length(Ragged.of_lists(lists).entries) for lists in scope.peek(column))
    return next(filter(None, widths), 0)


def value_sequences(column: BoundColumn, width: int, cut_by: str | None) -> SequenceColumn:
    """Declare a column as numbers, or as vectors of `width`. With `cut_by`, lists of numbers are cut up."""
    _check_values(column)
    type_, entry = column.type, entry_type(column.type)
    vectors = SequenceColumn(column, "vectors", True, width, pa.types.is_float64(entry_type(entry)))
    if is_list(entry):
        return vectors
    if cut_by and is_list(type_):
        return replace(vectors, cut_by=cut_by)
    if cut_by:
        raise UsageError(f"--dim cuts lists into vectors, but column {column.name!r} is {type_}.")
    if pa.types.is_fixed_size_list(type_):
        return replace(vectors, is_list=False)
    return replace(vectors, kind="numbers", is_list=is_list(type_), width=None)


def read_without_nulls(column: SequenceColumn, batch: Batch) -> Ragged[Array]:
    """Read a column in which every position counts, so that a null is an error and cannot be skipped."""
    ragged = column.read(batch)
    if ragged.valid is not None:
        row = ragged.row_of(int(ragged.valid.argmin()))
        raise RowError(row, "a null stands where a value is needed.", column.name)
    return ragged


def check_parallel(others: Ragged[Any], sequences: Ragged[Any], names: tuple[str, str], noun: str) -> None:
    """Raise unless two columns, which have `names`, hold equally many entries in every row."""
    if (row := first_true(others.ends != sequences.ends)) is not None:
        found, wanted = int(others.lengths[row]), int(sequences.lengths[row])
        entries = "1 entry" if wanted == 1 else f"{wanted:,} entries"
        raise RowError(row, f"{counted(found, noun)} for the {entries} of {names[1]!r}.", names[0])


def parallel_weights(weights: Ragged[Array], sequences: Ragged[Any], names: tuple[str, str]) -> Array:
    """Return a weight for each entry of `sequences`. A weight may be null only where its entry is."""
    check_parallel(weights, sequences, names, "weight")
    if weights.valid is not None:
        is_missing = ~weights.valid if sequences.valid is None else sequences.valid & ~weights.valid
        if (position := first_true(is_missing)) is not None:
            raise RowError(weights.row_of(position), "a weight is null.", names[0])
    return weights.entries.reshape(-1)


def entry_type(type_: pa.DataType) -> pa.DataType:
    return plain_type(type_.value_type) if is_list(type_) else type_


def _check_values(column: BoundColumn) -> None:
    """Raise unless a column holds numbers or vectors, in lists or not."""
    if not is_number(number := entry_type(entry_type(column.type))):
        remedy = IDS_NEED_TABLE if is_text(number) else _field_advice(column)
        raise DataError(
            f"column {column.name!r} is {column.type}, which cannot be pooled or computed with.{remedy}"
        )


def _field_advice(column: BoundColumn) -> str:
    """Return the advice to name a field, if the column holds structs."""
    if not pa.types.is_struct(struct := leaf_type(column.type)):
        return ""
    return f" Name one of its fields, as in '{column.name}.FIELD': {listed(struct.names)}."
