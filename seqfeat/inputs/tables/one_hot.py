"""This module turns a column of categories into vectors that have a place for each category."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeat.data.arrays import (
    Array,
    Texts,
    as_numpy,
    is_list,
    is_text,
    leaf_type,
    spread,
    to_arrow,
    valid_mask,
)
from seqfeat.data.names import match_one
from seqfeat.data.ragged import Ragged
from seqfeat.errors import DataError
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import ArrowValues, load_columns
from seqfeat.inputs.tables.source import Kind, TableSource, Vectors
from seqfeat.storage.limits import check_fits, check_width

_REMEDY = " --one-hot needs categories. For numbers, use --vector."


def one_hot_vectors(file: TableSource, pattern: str) -> Vectors:
    """Read a column of categories now, because their number is the table's width."""
    name = match_one(pattern, file.columns, "--one-hot", file.name)
    place, column = f"{file.name}, column {name!r}", _read(file, name)
    rows = Ragged.of_lists(column) if is_list(column.type) else Ragged.of_singles(column)
    categories = rows.entries.drop_null()
    if not len(categories):
        raise DataError(f"{place}: it holds no category, so --one-hot would give vectors of no values.")
    categories = categories.unique().sort()
    if file.dataset and is_text(column.type) and not file.dataset.options.list_separator:
        from seqfeat.formats.text.lists import refuse_unsplit_categories

        refuse_unsplit_categories(categories, place, file.dataset.options.flag("list-separator") or "")
    check_width(place, len(categories))
    check_fits(f"{place}, with {len(categories):,} categories,", 4 * len(rows) * len(categories))

    def read(key: str | None) -> tuple[Array | Texts | None, list[Array]]:
        places = pc.index_in(rows.entries, categories)
        matrix = np.zeros((len(rows), len(categories)), np.float32)
        is_valid = valid_mask(places)
        matrix[spread(np.arange(len(rows)), rows.offsets)[is_valid], as_numpy(places)[is_valid]] = 1
        return file.read(key, [])[0] if key else None, [matrix]

    blank = np.empty((0, len(categories)), np.float32)
    return Vectors(name, [name], len(rows), [blank], read, categories=tuple(categories.to_pylist()))


def _read(file: TableSource, name: str) -> pa.Array:
    """Return a column as whole numbers, strings or booleans, or as lists of them."""
    if file.dataset and (reader := _reader(file.dataset, name)):
        load_columns(file.dataset, [column := ArrowValues(reader)])
        return column.array()
    if not file.dataset and file.columns[name].kind in Kind.CAN_BE_KEYS:
        keys = file.read(name, [])[0]
        assert keys is not None
        return keys.to_arrow() if isinstance(keys, Texts) else to_arrow(keys)
    cause = f"categories must be whole numbers, strings or booleans, not {file.columns[name].type}"
    raise DataError(f"{file.name}, column {name!r}: {cause}.")


def _reader(dataset: Dataset, name: str) -> ColumnReader | None:
    """Return a reader of a column as categories, or None if its type does not suit."""
    reader = ColumnReader.at(dataset, (name,)).with_bytes_as_text()
    if leaf_type(reader.type) != pa.bool_():
        are_text = is_text(leaf_type(reader.type)) and not dataset.has_integers_with_na(name)
        reader = as_ids(dataset, reader, KeyKind(are_text), _REMEDY)
    entry = leaf_type(reader.type)
    is_nested = is_list(reader.type) and is_list(reader.type.value_type)
    suits = is_text(entry) or pa.types.is_integer(entry) or entry in (pa.bool_(), pa.null())
    return reader if suits and not is_nested else None
