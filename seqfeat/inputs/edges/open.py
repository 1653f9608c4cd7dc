"""The one way in for edges."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, is_number, is_text, leaf_type
from seqfeat.data.names import match_one
from seqfeat.data.ragged import as_float_array
from seqfeat.errors import DataError, UsageError
from seqfeat.formats.numpy_edges import read_array
from seqfeat.formats.registry import FileFormat, format_of
from seqfeat.formats.text.samples import holds_numbers
from seqfeat.inputs.columns.reader import ColumnReader, as_ids, as_numbers
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.edges import text
from seqfeat.inputs.edges.endpoints import choose_ends, is_named_as_value
from seqfeat.inputs.load import IdColumn, NumberColumn, read_whole
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.options.graph import EdgeOptions
from seqfeat.storage.files import File, file_at


class Endpoints(NamedTuple):
    """The senders or the receivers, as the edge list names them."""

    ids: Array | Texts
    nulls: Sequence[Array] = ()  # positions, whose ids are arbitrary


class Edges(NamedTuple):
    senders: Endpoints
    receivers: Endpoints
    values: Array | None  # [edges, width]


@dataclass(frozen=True, eq=False, kw_only=True)
class EdgeSource:
    """An edge list whose columns are checked, and which is read when first needed."""

    name: str
    length: int
    columns: tuple[str, str]
    held_bytes: int = 0  # before it is read
    value_width: int | None = None  # None for plain numbers, or no values
    has_float_values: bool = False
    read: Callable[[], Edges]
    locate: Callable[[int], tuple[str, int]]  # an edge's file, and its row there
    files: Sequence[File] = ()

    @functools.cached_property
    def loaded(self) -> Edges:
        return self.read()


def open_edges(options: EdgeOptions, senders: TableInfo, receivers: TableInfo) -> EdgeSource:
    tables = (senders, receivers)
    if options.edges == "-":
        raise UsageError("--edges needs a file or folder, not standard input.")
    rows = open_own_format(file_at(options.edges))
    rows = rows or Dataset.open([options.edges], text.text_options(options, tables)).counted()
    with rows.with_header_hint():
        values = [_value_column(rows, options.edge_value)] if options.edge_value else []
        names = [name for name in rows.names if all(name != value.reader.stored for value in values)]
        could_be_end = functools.partial(_could_be_end, rows, [table.has_text_keys for table in tables])
        ends = choose_ends(options, rows.name, names, could_be_end)
    views = [
        as_ids(rows, ColumnReader.at(rows, (name,)), table.keys, may_be_lists=False)
        for name, table in zip(ends, tables, strict=True)
    ]
    for view, table in zip(views, tables, strict=True):
        table.check_ids(f"{rows.name}, column {view.name!r}", view.type)

    text.warn_if_endpoints_are_unclear(rows, options)

    def read() -> Edges:
        src, dst = (IdColumn(rows, view, if_null=None) for view in views)
        read_whole(rows, [src, dst, *values])
        return Edges(
            Endpoints(src.ids(), src.nulls),
            Endpoints(dst.ids(), dst.nulls),
            values[0].matrix if values else None,
        )

    return EdgeSource(
        name=rows.name,
        length=rows.count(),
        columns=ends,
        held_bytes=rows.held_bytes,
        value_width=values[0].matrix.shape[1] if values and values[0].shape else None,
        has_float_values=any(not np.can_cast(column.matrix.dtype, np.int64) for column in values),
        read=read,
        locate=rows.locate,
        files=rows.files,
    )


def open_own_format(path: File) -> Dataset | None:
    """Where the file is in one of the formats that edges have and rows do not."""
    format_ = format_of(path) if path.is_file() else None
    if format_ == FileFormat.MATRIX_MARKET:
        from seqfeat.formats.matrix_market import read_matrix_market

        return read_matrix_market(path)
    return read_array(path, format_) if format_ in (FileFormat.NPY, FileFormat.NPZ) else None


def _could_be_end(rows: Dataset, wants_text: list[bool], name: str) -> bool:
    """Ids that have turned into floats count, and so do those with a few bad cells.

    Otherwise an integer weight would be taken in their place.
    """
    view = ColumnReader.whole(rows, name)
    if name in rows.partition_names:
        return False
    if is_text(view.type):
        return any(wants_text) or (view.is_untyped and holds_numbers(view.sample(rows)))
    if all(wants_text) and (is_named_as_value(name) or not view.is_untyped):
        return False
    if pa.types.is_integer(view.type):
        return True
    if not (pa.types.is_floating(view.type) or pa.types.is_decimal(view.type)) or is_named_as_value(name):
        return False
    samples = (as_float_array(array.drop_null()) for array in islice(view.peek(rows), 1))
    return (any(wants_text) and view.is_untyped) or all(_is_mostly_whole(sample) for sample in samples)


def _is_mostly_whole(values: Array) -> bool:
    return bool(np.count_nonzero(values[np.isfinite(values)] % 1) <= len(values) // 100)


def _value_column(rows: Dataset, pattern: str) -> NumberColumn:
    view = text.attribute(rows, pattern)
    if view is None:
        name = match_one(pattern, rows.names, "--edge-value", rows.name)
        view = as_numbers(rows, ColumnReader.at(rows, (name,)), is_vector=True)
    if not is_number(leaf_type(view.type)):
        raise DataError(
            f"{rows.name}, column {view.name!r}: edge values must be numbers or vectors, not {view.type}."
        )
    return NumberColumn(rows, view, "an edge's value is null.", width_if_empty=1)
