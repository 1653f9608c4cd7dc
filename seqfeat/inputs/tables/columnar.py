"""Tables in anything that can be read as rows."""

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
from seqfeat.inputs.load import IdColumn, NumberColumn, read_whole
from seqfeat.inputs.tables.source import Kind, Stored, TableSource

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_IF_NULL = "a table's keys and vectors may not be null."


class ColumnarTable(TableSource):
    def __init__(self, rows: Dataset, width_if_empty: int | None, own_key: str | None = None) -> None:
        self._rows, self._width_if_empty = rows, width_if_empty
        self.rows: Dataset | None = rows
        self.name, self.files = rows.name, rows.files
        # A folder such as `version=3` around the whole table is not one of its columns.
        shared = set.intersection(*(set(part.partitions.items()) for part in rows.parts))
        around = {name for name, _ in shared}.intersection(rows.partition_names)
        self._views = {name: ColumnReader.whole(rows, name) for name in rows.names if name not in around}
        self.columns = {
            name: Stored(self._kind(view), str(view.type), rows.count()) for name, view in self._views.items()
        }
        self.own_key, self.is_bare, self.is_mapped = own_key, rows.lacks_header, rows.is_one_batch
        if self.is_bare:
            self._take_as_matrix()

    def blank(self, name: str) -> Array:
        column = self._numbers(name)
        return column.matrix[:0].reshape(0, *column.shape)

    def key_type(self, name: str) -> pa.DataType:
        view = self._keys(name)
        is_converted = view.casts and not is_text(view.type)
        if is_converted and any(keys.type == pa.uint64() for keys in view.peek(self._rows)):
            return pa.uint64()
        return view.type

    def has_fractions(self, name: str) -> bool:
        view = self._views[name]
        return bool(pa.types.is_floating(view.type) and (self._finite(view) % 1).any())

    def has_distinct_integers(self, name: str) -> bool:
        view = self._views[name]
        if not view.is_untyped or view.type not in (pa.int64(), pa.uint64(), pa.float64()):
            return self.columns[name].kind == Kind.NUMERALS  # such as 007
        return not self.has_fractions(name) and bool(np.diff(np.sort(self._finite(view))).all())

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        keys = [] if key is None else [IdColumn(self._rows, self._keys(key), _IF_NULL)]
        columns = list(map(self._numbers, vectors))
        read_whole(self._rows, [*columns, *keys])
        return keys[0].ids() if keys else None, [column.matrix for column in columns]

    def _numbers(self, name: str) -> NumberColumn:
        self._rows.require_in_every_part([name])
        view = as_numbers(self._rows, self._views[name], is_vector=True)
        if view.is_untyped and pa.types.is_integer(view.type):  # a spreadsheet saves 1.0 as 1
            view = view.with_arrow_cast(pa.float64(), safe=False)
        return NumberColumn(self._rows, view, _IF_NULL, self._width_if_empty)

    def _keys(self, name: str) -> ColumnReader:
        self._rows.require_in_every_part([name])
        view = self._views[name]
        are_text = view.is_untyped and (
            view.type in (pa.string(), pa.large_string(), pa.bool_()) or self.has_fractions(name)
        )
        view = as_ids(self._rows, view, KeyKind(are_text), may_be_lists=False)
        if are_text:
            from seqfeat.formats.text.numerals import reject_rounded_ids

            return view.with_cast(view.type, reject_rounded_ids)
        return view

    def _finite(self, view: ColumnReader) -> Array:
        pieces = [as_numpy(array)[valid_mask(array)] for array in view.peek(self._rows)]
        values = np.concatenate(pieces) if pieces else np.zeros(0)
        return values[np.isfinite(values)]

    def _kind(self, view: ColumnReader) -> Kind:
        if is_text(view.type) and view.name not in self._rows.partition_names:
            sample = view.sample(self._rows)
            if samples.holds_vectors(sample):
                return Kind.CELLS
            return Kind.NUMERALS if view.is_untyped and samples.holds_numbers(sample) else Kind.TEXTS
        if not (view.is_untyped and pa.types.is_integer(view.type)):
            return _kind_of_type(view.type)
        is_count = view.name == PANDAS_INDEX and np.array_equal(
            self._finite(view), np.arange(self._rows.count())
        )
        return Kind.ROW_NUMBERS if is_count else Kind.NUMERALS

    def _take_as_matrix(self) -> None:
        """With no header, only the first column can be the keys, and it is if it holds words."""
        stored = [name for name in self.columns if name not in self._rows.partition_names]
        for name in stored:
            column = self.columns[name]
            may_be_keys = name == stored[0] and len(stored) > 1
            if may_be_keys and column.kind == Kind.TEXTS:
                self.own_key = name
            elif column.kind == Kind.NUMERALS and not (may_be_keys and self.has_distinct_integers(name)):
                self.columns[name] = replace(column, kind=Kind.FLOATS)


def _kind_of_type(type_: pa.DataType) -> Kind:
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
