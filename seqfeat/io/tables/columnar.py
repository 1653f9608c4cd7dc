"""Tables in Parquet or Arrow: anything that can be read as rows."""

from collections.abc import Sequence

import pyarrow as pa

from seqfeat.arrays import Array, Texts, is_list, is_text, leaf_type, plain_type
from seqfeat.io.rows import Rows
from seqfeat.io.rows.whole import IdColumn, NumberColumn, read_whole
from seqfeat.io.tables.source import Kind, Stored

_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())
_IF_NULL = "a table's keys and vectors may not be null."


class ColumnarTable:
    def __init__(self, rows: Rows, width_if_empty: int | None) -> None:
        self._rows, self._width_if_empty = rows, width_if_empty
        self.rows: Rows | None = rows
        self.name, self.files = rows.name, rows.files
        # A folder such as `version=3` around the whole table is not one of its columns.
        shared = set.intersection(*(set(part.partitions.items()) for part in rows.parts))
        around = {name for name, _ in shared}.intersection(rows.partition_names)
        self._types = {name: plain_type(rows.field(name).type) for name in rows.names if name not in around}
        self.columns = {
            name: Stored(_kind(type_), str(type_), rows.count()) for name, type_ in self._types.items()
        }

    def blank(self, name: str) -> Array:
        self._rows.require_in_every_part([name])
        column = NumberColumn(self._rows, name, _IF_NULL, self._width_if_empty)
        return column.matrix[:0].reshape(0, *column.shape)

    def key_type(self, name: str) -> pa.DataType:
        self._rows.require_in_every_part([name])
        return self._types[name]

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        keys = [] if key is None else [IdColumn(self._rows, key, _IF_NULL)]
        columns = [NumberColumn(self._rows, name, _IF_NULL, self._width_if_empty) for name in vectors]
        read_whole(self._rows, [*columns, *keys])
        return keys[0].ids() if keys else None, [column.matrix for column in columns]


def _kind(type_: pa.DataType) -> Kind:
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
    if isinstance(type_, pa.FixedSizeBinaryType) or type_ in _BINARY:  # decimals are of the first kind
        return Kind.UNUSABLE_KEYS
    return Kind.FLOATS if pa.types.is_floating(type_) else Kind.OTHER
