"""This module opens an edge list of any format, and checks its columns against the nodes' keys."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from seqfeat.data.arrays import Array, Texts
from seqfeat.errors import UsageError
from seqfeat.formats.detect import format_of
from seqfeat.formats.memory import MemoryReader
from seqfeat.inputs.columns.reader import ColumnReader, as_ids
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.edges import columns
from seqfeat.inputs.load import IdColumn, load_columns
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.options.graph import EdgeOptions
from seqfeat.storage.files import File, file_at


class Endpoints(NamedTuple):
    """This record holds the senders or the receivers of all edges, as the edge list names them."""

    ids: Array | Texts
    nulls: Sequence[Array] = ()  # the positions of null ids, where `ids` holds anything


class Edges(NamedTuple):
    """This record holds an edge list that has been read."""

    senders: Endpoints
    receivers: Endpoints
    values: Array | None  # [edges, width]


@dataclass(frozen=True, eq=False, kw_only=True)
class EdgeSource:
    """An `EdgeSource` is an edge list whose columns are checked, and which is read when first needed."""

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
    """Open the edge list of --edges, whose ids name rows of `senders` and `receivers`."""
    tables = (senders, receivers)
    if options.edges == "-":
        raise UsageError("--edges needs a file or folder, not standard input.")
    dataset = open_own_format(file_at(options.edges))
    dataset = dataset or Dataset.open([options.edges], columns.text_options(options, tables)).counted()
    with dataset.with_header_hint():
        values = [columns.value_column(dataset, options.edge_value)] if options.edge_value else []
        names = [name for name in dataset.names if all(name != value.reader.stored for value in values)]
        ends = columns.choose_ends(dataset, names, options, tables)
    readers = [
        as_ids(dataset, ColumnReader.at(dataset, (name,)), table.keys, may_be_lists=False)
        for name, table in zip(ends, tables, strict=True)
    ]
    for reader, table in zip(readers, tables, strict=True):
        table.check_ids(f"{dataset.name}, column {reader.name!r}", reader.type)
    columns.warn_if_endpoints_are_unclear(dataset, options)

    def read() -> Edges:
        src, dst = (IdColumn(dataset, reader, if_null=None) for reader in readers)
        load_columns(dataset, [src, dst, *values])
        matrix = values[0].matrix if values else None
        return Edges(Endpoints(src.ids(), src.nulls), Endpoints(dst.ids(), dst.nulls), matrix)

    return EdgeSource(
        name=dataset.name,
        length=dataset.count(),
        columns=ends,
        held_bytes=dataset.held_bytes,
        value_width=values[0].matrix.shape[1] if values and values[0].shape else None,
        has_float_values=any(not np.can_cast(column.matrix.dtype, np.int64) for column in values),
        read=read,
        locate=dataset.locate,
        files=dataset.files,
    )


def open_own_format(path: File) -> Dataset | None:
    """Read a file with its format's edge reader. Return None if it is to be read as rows."""
    format_ = format_of(path) if path.is_file() else None
    if not (format_ and format_.read_edges):
        return None
    batch = format_.read_edges(path)
    return Dataset.of_file(path, format_.name, MemoryReader.of(str(path), batch.schema, [batch]))
