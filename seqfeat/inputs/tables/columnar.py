"""This module presents any dataset as a table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, as_numpy, is_list, is_text, leaf_type, valid_mask
from seqfeat.data.names import PANDAS_INDEX
from seqfeat.formats.text import samples
from seqfeat.inputs.columns import spark
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_numbers
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import IdColumn, NumberColumn, load_columns
from seqfeat.inputs.tables.source import Kind, Stored, TableSource

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_IF_NULL = "a table's keys and vectors may not be null."


class ColumnarTable(TableSource):
    """A `ColumnarTable` takes its keys and vectors from the columns of a dataset whose rows are counted."""

    def __init__(self, dataset: Dataset, width_if_empty: int | None, own_key: str | None = None) -> None:
        self._dataset, self._width_if_empty = dataset, width_if_empty
        self.dataset: Dataset | None = dataset
        self.name, self.files = dataset.name, dataset.files
        # A folder such as `version=3` around the whole table is not one of its columns.
        shared = set.intersection(*(set(part.partitions.items()) for part in dataset.parts))
        around = {name for name, _ in shared}.intersection(dataset.partition_names)
        names = [name for name in dataset.names if name not in around]
        self._readers = {name: ColumnReader.whole(dataset, name) for name in names}
        self.columns = {
            name: Stored(self._kind_of(reader), str(reader.type), dataset.count())
            for name, reader in self._readers.items()
        }
        self.own_key, self.is_bare, self.is_mapped = own_key, dataset.lacks_header, dataset.is_one_batch
        if self.is_bare:
            self._take_as_matrix()

    def blank(self, name: str) -> Array:
        column = self._number_column(name)
        return column.matrix[:0].reshape(0, *column.shape)

    def key_type(self, name: str) -> pa.DataType:
        """Return the type of the keys. Converted ones are uint64 if any is too large for int64."""
        reader = self._key_reader(name)
        is_converted = reader.casts and not is_text(reader.type)
        if is_converted and any(keys.type == pa.uint64() for keys in reader.peek(self._dataset)):
            return pa.uint64()
        return reader.type

    def has_fractions(self, name: str) -> bool:
        reader = self._readers[name]
        return bool(pa.types.is_floating(reader.type) and (self._finite_values(reader) % 1).any())

    def has_distinct_integers(self, name: str) -> bool:
        reader = self._readers[name]
        if not reader.is_untyped or reader.type not in (pa.int64(), pa.uint64(), pa.float64()):
            return self.columns[name].kind == Kind.NUMERALS  # such as 007
        return not self.has_fractions(name) and bool(np.diff(np.sort(self._finite_values(reader))).all())

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        keys = [] if key is None else [IdColumn(self._dataset, self._key_reader(key), _IF_NULL)]
        columns = list(map(self._number_column, vectors))
        load_columns(self._dataset, [*columns, *keys])
        return keys[0].ids() if keys else None, [column.matrix for column in columns]

    def _number_column(self, name: str) -> NumberColumn:
        """Return a column of numbers or vectors, which is filled when it is read."""
        self._dataset.require_in_every_part([name])
        reader = as_numbers(self._dataset, self._readers[name], is_vector=True)
        if reader.is_untyped and pa.types.is_integer(reader.type):  # a spreadsheet saves 1.0 as 1
            reader = reader.with_arrow_cast(pa.float64(), safe=False)
        return NumberColumn(self._dataset, reader, _IF_NULL, self._width_if_empty)

    def _key_reader(self, name: str) -> ColumnReader:
        """Return a reader of a column as keys. Untyped keys are strings unless all are whole numbers."""
        self._dataset.require_in_every_part([name])
        reader = self._readers[name]
        is_no_number = reader.type in (pa.string(), pa.large_string(), pa.bool_())
        are_text = reader.is_untyped and (is_no_number or self.has_fractions(name))
        reader = as_ids(self._dataset, reader, KeyKind(are_text), may_be_lists=False)
        if are_text:
            from seqfeat.formats.text.numerals import reject_rounded_ids

            return reader.with_cast(reader.type, reject_rounded_ids)
        return reader

    def _finite_values(self, reader: ColumnReader) -> Array:
        arrays = [as_numpy(array)[valid_mask(array)] for array in reader.peek(self._dataset)]
        values = np.concatenate(arrays) if arrays else np.zeros(0)
        return values[np.isfinite(values)]

    def _kind_of(self, reader: ColumnReader) -> Kind:
        """Return what a column can serve as. Text is judged by a sample of its cells."""
        if is_text(reader.type) and reader.name not in self._dataset.partition_names:
            sample = reader.sample(self._dataset)
            if samples.holds_vectors(sample):
                return Kind.CELLS
            return Kind.NUMERALS if reader.is_untyped and samples.holds_numbers(sample) else Kind.TEXTS
        if not (reader.is_untyped and pa.types.is_integer(reader.type)):
            return _kind_of_type(reader.type)
        if reader.name != PANDAS_INDEX:
            return Kind.NUMERALS
        counts_rows = np.array_equal(self._finite_values(reader), np.arange(self._dataset.count()))
        return Kind.ROW_NUMBERS if counts_rows else Kind.NUMERALS

    def _take_as_matrix(self) -> None:
        """Mark the columns of a file with no header as dimensions. Only the first can be the keys."""
        stored = [name for name in self.columns if name not in self._dataset.partition_names]
        for name in stored:
            column = self.columns[name]
            may_be_keys = name == stored[0] and len(stored) > 1
            if may_be_keys and column.kind == Kind.TEXTS:
                self.own_key = name
            elif column.kind == Kind.NUMERALS and not (may_be_keys and self.has_distinct_integers(name)):
                self.columns[name] = replace(column, kind=Kind.FLOATS)


def _kind_of_type(type_: pa.DataType) -> Kind:
    """Return what a column of an Arrow type can serve as."""
    if spark.is_vector(type_):
        return Kind.VECTORS
    if is_list(type_):
        number = leaf_type(type_)
        if pa.types.is_floating(type_.value_type):
            return Kind.VECTORS
        is_feature = pa.types.is_floating(number) or pa.types.is_integer(number) or number == pa.bool_()
        return Kind.FEATURES if is_feature else Kind.OTHER
    if type_ == pa.bool_():
        return Kind.BOOLEANS
    if pa.types.is_integer(type_):
        return Kind.INTEGERS
    if is_text(type_):
        return Kind.TEXTS
    if pa.types.is_decimal(type_):
        return Kind.DECIMALS
    if isinstance(type_, pa.FixedSizeBinaryType) or type_ in _BINARY:
        return Kind.BYTES
    return Kind.FLOATS if pa.types.is_floating(type_) else Kind.OTHER
