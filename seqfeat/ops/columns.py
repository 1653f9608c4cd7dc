"""The input columns that a feature reads, struct fields included."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from seqfeat.arrays import plain, plain_type
from seqfeat.io.names import match
from seqfeat.io.rows import Rows


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]
    type: pa.DataType

    @property
    def name(self) -> str:
        return ".".join(self.path)

    def of(self, rows: pa.Table | pa.RecordBatch) -> pa.Array:
        array = plain(rows.column(self.path[0]))
        for name in self.path[1:]:
            # Unlike `field`, `flatten` passes a null struct's nullness down.
            array = plain(array.flatten()[array.type.get_field_index(name)])
        return array


def find_columns(patterns: Sequence[str], rows: Rows, flag: str) -> list[Column]:
    """In the order given. A glob gives schema order, and passes over what is already chosen."""
    chosen: list[Column] = []
    for pattern in patterns:
        paths: dict[str, tuple[str, ...]] = {name: (name,) for name in rows.names}
        if "." in pattern:
            paths = {".".join(path): path for name in rows.names for path in _paths(rows.field(name))} | paths
        taken = set() if pattern in paths else {column.name for column in chosen}
        chosen += [_column(paths[name], rows) for name in match(pattern, paths, flag) if name not in taken]
    return chosen


def _paths(field: pa.Field) -> Iterator[tuple[str, ...]]:
    yield (field.name,)
    if pa.types.is_struct(type_ := plain_type(field.type)):
        yield from ((field.name, *path) for child in type_ for path in _paths(child))


def _column(path: tuple[str, ...], rows: Rows) -> Column:
    rows.require_in_every_part(path)
    type_ = plain_type(rows.field(path[0]).type)
    for name in path[1:]:
        type_ = plain_type(type_.field(name).type)
    return Column(path, type_)
