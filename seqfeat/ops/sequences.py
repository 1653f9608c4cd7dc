"""How a column of each Arrow type becomes sequences of ids or of vectors."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, is_list, is_number, is_text, leaf_type, plain_type, valid_mask
from seqfeat.data.ragged import Ragged, as_float_array, as_float_matrix, as_id_array, first_length
from seqfeat.errors import DataError, RowError, UsageError, counted, listed
from seqfeat.inputs.columns.compound import without_padding
from seqfeat.inputs.columns.reader import ColumnReader
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.ops.columns import Batch, BoundColumn, Scope
from seqfeat.storage.limits import check_width

IDS_NEED_TABLE = " Ids need --table."


@dataclass(frozen=True)
class Sequences:
    column: BoundColumn
    split: Callable[[pa.Array], Ragged]  # the column into rows of entries
    decode: Callable[[pa.Array], Array | Texts]  # entries for a back end; vectors may not be null
    width: int | None  # None where an entry is a plain number
    is_float64: bool

    def of(self, frame: Batch) -> Ragged:
        return self.split(self.column.of(frame))

    def vectors(self, ragged: Ragged) -> Array:
        """Where a null cannot be skipped, as every position counts."""
        with ragged.map_errors_to_rows():
            if ragged.entries.null_count:
                raise RowError(
                    int(valid_mask(ragged.entries).argmin()), "a null stands where a value is needed."
                )
            vectors = self.decode(ragged.entries)
        assert not isinstance(vectors, Texts)
        return vectors


def id_sequences(column: BoundColumn, table: TableInfo, scope: Scope, remedy: str = "") -> Sequences:
    column = scope.as_ids(column, table.keys, remedy)
    entry = entry_type(column.type)
    table.check_ids(scope.place_of(column), entry, _naming_a_field(column) or remedy)
    if table.leading_keys:
        column = _in_compound_key(column, table, scope)
    elif column.reader and column.reader.is_untyped and is_text(column.type):
        from seqfeat.formats.text.unsplit import reject_unsplit_lists

        if not scope.rows.options.has_single_values:
            column = column.through(
                column.reader.with_cast(column.type, reject_unsplit_lists, table.among_keys)
            )
    decode: Callable[[pa.Array], Array | Texts] = as_id_array
    if pa.types.is_null(entry_type(column.type)):
        no_ids = as_id_array(pa.nulls(0, pa.string() if table.has_text_keys else pa.int64()))
        decode = lambda _: no_ids  # noqa: E731
    return Sequences(column, _splitter(column.type), decode, table.width, table.dtype == "float64")


def _in_compound_key(column: BoundColumn, table: TableInfo, scope: Scope) -> BoundColumn:
    """The key's other parts come from the row's columns of the same names."""
    leading: list[ColumnReader] = []
    for part in table.leading_keys:
        own = scope.as_ids(scope.find_one(part.key_name or "", "--key"), part.keys, "")
        part.check_ids(scope.place_of(own), own.type, " The last --key is the one that the ids stand for.")
        leading += filter(None, [own.reader])
    if not column.reader or len(leading) < len(table.leading_keys):
        raise UsageError("a compound key is made of stored columns, and not of earlier results.")
    if table.padding_id is not None:
        unpadded = column.reader.with_cast(entry_type(column.type), without_padding, table.padding_id)
        column = replace(column, reader=unpadded)
    return column.after(leading)


def vector_width(column: BoundColumn, scope: Scope) -> int | None:
    """None where the column holds plain numbers, and 0 where no row holds a vector to tell by."""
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


def value_sequences(column: BoundColumn, width: int, cuts_lists: bool, called: str = "--dim") -> Sequences:
    """`width` is that of any vectors. With `cuts_lists`, a list of numbers holds such vectors end to end."""
    _check_values(column)
    type_, entry = column.type, entry_type(column.type)
    is_float64 = pa.types.is_float64(entry_type(entry))

    def vectors(split: Callable[[pa.Array], Ragged]) -> Sequences:
        return Sequences(column, split, lambda entries: as_float_matrix(entries, width), width, is_float64)

    if is_list(entry):
        return vectors(Ragged.of_lists)
    if cuts_lists and is_list(type_):
        return vectors(lambda lists: Ragged.of_lists(lists).in_vectors_of(width, called))
    if cuts_lists:
        raise UsageError(f"--dim cuts lists into vectors, but column {column.name!r} is {type_}.")
    if pa.types.is_fixed_size_list(type_):
        return vectors(Ragged.of_singles)
    return Sequences(
        column, _splitter(type_), lambda entries: as_float_array(entries).reshape(-1, 1), None, is_float64
    )


def check_weights(column: BoundColumn) -> None:
    if not is_number(entry_type(column.type)):
        raise DataError(f"--weights {column.name!r} is {column.type}, not a list of numbers.")


def entries_of(column: BoundColumn, frame: Batch) -> Ragged:
    return _splitter(column.type)(column.of(frame))


def check_parallel(others: Ragged, sequences: Ragged, owner: BoundColumn, noun: str) -> None:
    if len(uneven := np.flatnonzero(others.lengths != sequences.lengths)):
        row = uneven[0]
        entries = "1 entry" if (length := sequences.lengths[row]) == 1 else f"{length:,} entries"
        raise RowError(row, f"{counted(int(others.lengths[row]), noun)} for the {entries} of {owner.name!r}.")


def parallel_weights(weights: Ragged, sequences: Ragged, owner: BoundColumn) -> Array:
    """One for each of `sequences`' entries. A weight may be null only where its entry is."""
    check_parallel(weights, sequences, owner, "weight")
    if weights.entries.null_count:
        missing = np.flatnonzero(valid_mask(sequences.entries) & ~valid_mask(weights.entries))
        if len(missing):
            raise RowError(weights.row_of(missing[0]), "a weight is null.")
    return as_float_array(weights.entries).reshape(-1)


def entry_type(type_: pa.DataType) -> pa.DataType:
    return plain_type(type_.value_type) if is_list(type_) else type_


def _splitter(type_: pa.DataType) -> Callable[[pa.Array], Ragged]:
    return Ragged.of_lists if is_list(type_) else Ragged.of_singles


def _check_values(column: BoundColumn) -> None:
    if not is_number(number := entry_type(entry_type(column.type))):
        remedy = IDS_NEED_TABLE if is_text(number) else _naming_a_field(column)
        raise DataError(
            f"column {column.name!r} is {column.type}, which cannot be pooled or computed with.{remedy}"
        )


def _naming_a_field(column: BoundColumn) -> str:
    if not pa.types.is_struct(struct := leaf_type(column.type)):
        return ""
    return f" Name one of its fields, as in '{column.name}.FIELD': {listed(struct.names)}."
