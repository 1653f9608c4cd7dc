"""How a column of each Arrow type becomes sequences of ids or of vectors."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array, Texts, is_list, is_text, plain_type, present
from seqfeat.errors import DataError, RowError, UsageError
from seqfeat.io.rows import Rows
from seqfeat.ops.columns import Column
from seqfeat.ragged import Ragged, first_length, floats, ids, matrix
from seqfeat.table import Table


@dataclass(frozen=True)
class Sequences:
    column: Column
    split: Callable[[pa.Array], Ragged]  # the column into rows of entries
    decode: Callable[[pa.Array], Array | Texts]  # entries, none of them null, for a back end
    width: int | None  # None where an entry is a plain number
    is_float64: bool


def id_sequences(column: Column, table: Table) -> Sequences:
    entry = _entry_type(column.type)
    wants_text = isinstance(table.keys, Texts)
    decode: Callable[[pa.Array], Array | Texts] = ids
    if pa.types.is_null(entry):
        no_ids = ids(pa.nulls(0, pa.string() if wants_text else pa.int64()))
        decode = lambda _: no_ids  # noqa: E731
    elif not (pa.types.is_integer(entry) or is_text(entry)):
        raise DataError(
            f"column {column.name!r} is {column.type}, but with --table it must hold ids: integers or "
            "strings. Without --table, a column's own values are pooled."
        )
    elif is_text(entry) and table.keys is None:
        raise DataError(
            f"column {column.name!r} holds strings, but {table.name} is read by row number. "
            "Name its column of strings with --key."
        )
    elif is_text(entry) != wants_text:
        have, want = ("integers", "strings") if wants_text else ("strings", "integers")
        raise DataError(f"column {column.name!r} holds {have}, but the keys of {table.name} are {want}.")
    return Sequences(column, _splitter(column.type), decode, table.width, table.values.dtype == np.float64)


def value_sequences(column: Column, dim: int | None, rows: Rows, least_width: int) -> Sequences:
    """`least_width` stands in for a width that no row tells, because there are no rows."""
    type_, entry = column.type, _entry_type(column.type)
    number = _entry_type(entry)
    if not _is_number(number):
        remedy = " Ids need --table." if is_text(number) else ""
        if pa.types.is_struct(type_):
            remedy = f" Name one of its fields, as in '{column.name}.FIELD'."
        raise DataError(f"column {column.name!r} is {type_}, which cannot be pooled.{remedy}")
    is_float64 = pa.types.is_float64(number)

    def vectors(split: Callable[[pa.Array], Ragged], width: int) -> Sequences:
        if width == 0:
            raise DataError(f"column {column.name!r} is {type_}, whose vectors hold no values.")
        return Sequences(column, split, lambda entries: matrix(entries, width), width, is_float64)

    if is_list(entry):
        width = dim or getattr(entry, "list_size", None)
        return vectors(Ragged.of_lists, _first_width(column, rows, least_width) if width is None else width)
    if dim and is_list(type_):
        return vectors(lambda lists: Ragged.of_lists(lists).in_vectors_of(dim), dim)
    if dim:
        raise UsageError(f"--dim cuts lists into vectors, but column {column.name!r} is {type_}.")
    if pa.types.is_fixed_size_list(type_):
        return vectors(Ragged.of_singles, type_.list_size)
    return Sequences(column, _splitter(type_), lambda entries: floats(entries)[:, None], None, is_float64)


def check_weights(column: Column) -> None:
    if not _is_number(_entry_type(column.type)):
        raise DataError(f"--weights {column.name!r} is {column.type}, not a list of numbers.")


def split_weights(column: Column, rows: pa.Table) -> Ragged:
    return _splitter(column.type)(column.of(rows))


def parallel_weights(weights: Ragged, sequences: Ragged, owner: Column) -> Array:
    """One for each of `sequences`' entries. A weight may be null only where its entry is."""
    uneven = np.flatnonzero(weights.lengths != sequences.lengths)
    if len(uneven):
        row = uneven[0]
        cause = f"{weights.lengths[row]} weights for the {sequences.lengths[row]} entries of {owner.name!r}."
        raise RowError(row, cause)
    if weights.entries.null_count:
        missing = np.flatnonzero(present(sequences.entries) & ~present(weights.entries))
        if len(missing):
            raise RowError(weights.row_of(missing[0]), "a weight is null.")
    return floats(weights.entries)


def _entry_type(type_: pa.DataType) -> pa.DataType:
    return plain_type(type_.value_type) if is_list(type_) else type_


def _splitter(type_: pa.DataType) -> Callable[[pa.Array], Ragged]:
    return Ragged.of_lists if is_list(type_) else Ragged.of_singles


def _is_number(type_: pa.DataType) -> bool:
    kinds = (
        pa.types.is_floating,
        pa.types.is_integer,
        pa.types.is_boolean,
        pa.types.is_decimal,
        pa.types.is_null,
    )
    return any(is_kind(type_) for is_kind in kinds)


def _first_width(column: Column, rows: Rows, least_width: int) -> int:
    has_rows = False
    for batch in rows.peek(column.path[0]):
        has_rows |= batch.num_rows > 0
        if width := first_length(Ragged.of_lists(column.of(batch)).entries):
            return width
    if has_rows:
        raise UsageError(
            f"column {column.name!r} holds no vector to take the width from. Give it with --dim."
        )
    return least_width
