"""The one way in for edges."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array, Texts, is_number, is_text, leaf_type, plain, plain_type
from seqfeat.errors import DataError, UsageError
from seqfeat.io.edges.ends import choose_ends, is_named_as_value
from seqfeat.io.names import match_one
from seqfeat.io.rows import ROW_MAGICS, OtherFormatError, Rows, leading_bytes
from seqfeat.io.rows.whole import IdColumn, NumberColumn, read_whole
from seqfeat.io.tables import OpenTable
from seqfeat.options.graph import EdgeOptions
from seqfeat.ragged import floats


class End(NamedTuple):
    """The senders or the receivers, as the edge list names them."""

    ids: Array | Texts
    nulls: Sequence[Array] = ()  # positions, whose ids are arbitrary


class Edges(NamedTuple):
    senders: End
    receivers: End
    values: Array | None  # [edges, width]


@dataclass(frozen=True, eq=False, kw_only=True)
class OpenEdges:
    """An edge list whose columns are checked, and which is read when first needed."""

    name: str
    length: int
    columns: tuple[str, str]
    value_width: int | None = None  # None for plain numbers, or no values
    has_float_values: bool = False
    read: Callable[[], Edges]
    locate: Callable[[int], tuple[str, int]]  # an edge's file, and its row there
    files: Sequence[Path] = ()
    may_lack_header: bool = False  # whether `columns` could be a first edge

    @functools.cached_property
    def loaded(self) -> Edges:
        return self.read()


def open_edges(options: EdgeOptions, senders: OpenTable, receivers: OpenTable) -> OpenEdges:
    path, tables = Path(options.edges), (senders, receivers)
    if options.edges == "-":
        raise UsageError("--edges needs a file or folder, not standard input.")
    is_csv = path.is_file() and not leading_bytes(path).startswith(ROW_MAGICS)
    wants_text = (senders.has_text_keys, receivers.has_text_keys)
    if is_csv:
        from seqfeat.io.edges.csv import read_csv

        rows, value, ends = read_csv(path, options, wants_text)
    else:
        rows = _open_rows(options.edges)
        value = options.edge_value and match_one(options.edge_value, rows.names, "--edge-value", rows.name)
        could_be_end = functools.partial(_could_be_end, rows, wants_text)
        ends = choose_ends(options, rows.name, [name for name in rows.names if name != value], could_be_end)
    for name, table in zip(ends, tables, strict=True):
        rows.require_in_every_part([name])
        table.check_ids(f"{rows.name}, column {name!r}", plain_type(rows.field(name).type))
    values = [_value_column(rows, value)] if value else []

    def read() -> Edges:
        src, dst = (IdColumn(rows, name, if_null=None) for name in ends)
        read_whole(rows, [src, dst, *values])
        return Edges(
            End(src.ids(), src.nulls), End(dst.ids(), dst.nulls), values[0].matrix if values else None
        )

    return OpenEdges(
        name=rows.name,
        length=rows.count(),
        columns=ends,
        value_width=values[0].matrix.shape[1] if values and values[0].shape else None,
        has_float_values=any(not np.can_cast(column.matrix.dtype, np.int64) for column in values),
        read=read,
        locate=rows.locate,
        files=[path] if is_csv else rows.files,
        may_lack_header=is_csv and options.src is None and ends[0] != "src",
    )


def _open_rows(name: str) -> Rows:
    try:
        return Rows.open([name]).counted()
    except OtherFormatError as error:
        raise DataError(f"{error} Edges in CSV must be one file.") from error


def _could_be_end(rows: Rows, wants_text: tuple[bool, bool], name: str) -> bool:
    """Ids that have turned into floats count, or an integer weight would be taken in their place."""
    type_ = plain_type(rows.field(name).type)
    if name in rows.partition_names:
        return False
    if is_text(type_):
        return any(wants_text)
    if all(wants_text):
        return False
    if pa.types.is_integer(type_):
        return True
    if not (pa.types.is_floating(type_) or pa.types.is_decimal(type_)) or is_named_as_value(name):
        return False
    samples = (floats(plain(batch.column(name)).drop_null()) for batch in islice(rows.peek(name), 1))
    return not any((sample[np.isfinite(sample)] % 1).any() for sample in samples)


def _value_column(rows: Rows, name: str) -> NumberColumn:
    rows.require_in_every_part([name])
    if not is_number(leaf_type(type_ := rows.field(name).type)):
        raise DataError(f"{rows.name}, column {name!r}: edge values must be numbers or vectors, not {type_}.")
    return NumberColumn(rows, name, "an edge's value is null.", width_if_empty=1)
