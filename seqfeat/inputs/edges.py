"""This module opens an edge list of any format, and chooses its senders, receivers and values."""

import functools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.context import warn
from seqfeat.data.arrays import Array, Texts, is_list, is_number, is_text, leaf_type
from seqfeat.data.names import PANDAS_INDEX, match_one
from seqfeat.data.ragged import as_float_array
from seqfeat.errors import DataError, UsageError, listed
from seqfeat.formats.arrow import MemoryReader
from seqfeat.formats.detect import format_of
from seqfeat.formats.registry import DELIMITED, MATRIX_MARKET, PARQUET
from seqfeat.formats.text.options import TextOptions
from seqfeat.formats.text.samples import holds_numbers
from seqfeat.frozen import Frozen
from seqfeat.inputs.bound import BoundColumn, SequenceColumn
from seqfeat.inputs.columns.reader import ColumnReader, as_ids, as_lists, as_numbers
from seqfeat.inputs.dataset import Dataset, filtered
from seqfeat.inputs.load import IdColumn, NumberColumn, RowReader, filled, load_columns, stored_names
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.options.declare import InMemory
from seqfeat.options.graph import EdgeOptions
from seqfeat.options.where import conditions
from seqfeat.storage.changes import watch
from seqfeat.storage.compression import open_decompressed
from seqfeat.storage.files import File, file_at

_SENDER_WORDS = {"src", "source", "from", "sender"}
_RECEIVER_WORDS = {"dst", "dest", "destination", "target", "to", "receiver"}
_VALUE_WORDS = {"w", "weight", "weights", "value", "score", "rating", "count"}

_Tables = tuple[TableInfo, TableInfo]  # of the senders and of the receivers


class Endpoints(NamedTuple):
    """This record holds the senders or the receivers of all edges, as the edge list names them."""

    ids: Array | Texts
    nulls: Sequence[Array] = ()  # the positions of null ids, at which `ids` holds arbitrary values


class Edges(NamedTuple):
    """This record holds an edge list that has been read."""

    senders: Endpoints
    receivers: Endpoints
    values: Array | None  # [edges, width]
    unwanted: Array | None = None  # the positions of edges that are left out


class EdgeColumns(NamedTuple):
    """These are the columns of an edge list in Parquet, declared as a back end decodes them."""

    dataset: Dataset
    ends: tuple[SequenceColumn, SequenceColumn]
    value: SequenceColumn | None


class EdgeSource(Frozen, eq=False, kw_only=True):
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
    stored_columns: Sequence[str] = ()  # that are read from those
    for_gpu: EdgeColumns | None = None  # where a GPU can decode them in place of `read`
    dataset: Dataset | None = None  # with a row for each edge, unless they are arrays
    by_rows: RowReader[Edges] | None = None  # reads some rows of that

    @functools.cached_property
    def loaded(self) -> Edges:
        return self.read()


def open_edges(options: EdgeOptions, senders: TableInfo, receivers: TableInfo) -> EdgeSource:
    """Open the edge list of --edges, whose ids name rows of `senders` and `receivers`."""
    tables = (senders, receivers)
    if options.edges == "-":
        raise UsageError("--edges needs a file or folder, not standard input.")
    named = tuple(filter(None, (options.src, options.dst)))
    is_header = functools.partial(_is_header, tables)
    text = TextOptions.given("edges", options, "edge_", named=named, is_header=is_header)
    where = conditions(options.edge_where, "--edge-where")
    own = None if isinstance(options.edges, InMemory) else open_own_format(file_at(options.edges))
    dataset = rows = filtered(own, where) if own else Dataset.open([options.edges], text, where).counted()
    with dataset.with_header_hint():
        taken = [_value_reader(dataset, options.edge_value).stored] if options.edge_value else []
        ends = _find_ends(dataset, [name for name in dataset.names if name not in taken], options, tables)
    dataset = _with_a_row_for_each_edge(dataset, ends, taken)
    values = [_value_column(dataset, options.edge_value)] if options.edge_value else []
    readers = [
        as_ids(dataset, ColumnReader.at(dataset, (name,)), table.keys, may_be_lists=False)
        for name, table in zip(ends, tables, strict=True)
    ]
    for reader, table in zip(readers, tables, strict=True):
        table.check_ids(f"{dataset.name}, column {reader.name!r}", reader.type)
    _warn_if_endpoints_are_unclear(dataset, options)
    _warn_of_declared_symmetry(dataset, options)

    src, dst = (IdColumn(dataset, reader, if_null=None) for reader in readers)

    def read() -> Edges:
        load_columns(dataset, [src, dst, *values])
        return _as_edges(src, dst, values)

    def read_rows(some: pa.Table) -> Edges:
        return _as_edges(filled(src, some), filled(dst, some), [filled(each, some) for each in values])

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
        stored_columns=[*ends, *(column.reader.name for column in values)],
        for_gpu=_for_gpu(dataset, readers, values[0] if values else None) if dataset is rows else None,
        dataset=dataset,
        by_rows=RowReader(stored_names([src, dst, *values]), read_rows),
    )


def _as_edges(src: IdColumn, dst: IdColumn, values: Sequence[NumberColumn]) -> Edges:
    matrix = values[0].matrix if values else None
    return Edges(Endpoints(src.ids(), src.nulls), Endpoints(dst.ids(), dst.nulls), matrix)


def _with_a_row_for_each_edge(dataset: Dataset, ends: Sequence[str], values: Sequence[str]) -> Dataset:
    """Explode an adjacency list, with any values that are parallel to it. Other datasets stay as they are."""
    readers = [ColumnReader.whole(dataset, name) for name in (*ends, *values) if name in dataset.names]
    if dataset.options.separator:
        readers = [as_lists(dataset, reader) for reader in readers]
    lists = {reader.name: reader for reader in readers if is_list(reader.type)}
    if lists.keys() >= set(ends):
        raise DataError(f"{dataset.name}: {listed(ends)} both hold lists, but one must hold a single node.")
    if lists.keys().isdisjoint(ends):
        return dataset
    from seqfeat.inputs.exploded import ExplodedDataset

    return ExplodedDataset(dataset, lists)


def _for_gpu(
    dataset: Dataset, ends: Sequence[ColumnReader], value: NumberColumn | None
) -> EdgeColumns | None:
    """Declare the columns for a GPU to decode, or return None if the host's reader is needed."""

    def bound(reader: ColumnReader) -> BoundColumn:
        return BoundColumn((reader.name,), reader.type, reader)

    are_plain = all(not end.casts and not pa.types.is_null(end.type) for end in ends)
    if set(dataset.formats) != {PARQUET.name} or not are_plain:
        return None
    senders, receivers = (SequenceColumn.of(bound(end), "ids") for end in ends)
    if value is None:
        return EdgeColumns(dataset, (senders, receivers), None)
    number, column = leaf_type(value.reader.type), bound(value.reader)
    if pa.types.is_integer(number) and not value.shape:  # which stay exact, as ids do
        return EdgeColumns(dataset, (senders, receivers), SequenceColumn.of(column, "ids"))
    if number not in (pa.float32(), pa.float64()) or len(value.shape) > 1:
        return None
    declared = SequenceColumn(
        column, "vectors" if value.shape else "numbers", False, next(iter(value.shape), None)
    )
    return EdgeColumns(dataset, (senders, receivers), declared)


def open_own_format(path: File) -> Dataset | None:
    """Read a file with its format's edge reader. Return None if it is to be read as rows."""
    format_ = format_of(path) if path.is_file() else None
    if not (format_ and format_.read_edges):
        return None
    watch([path])
    batch = format_.read_edges(path)
    return Dataset.of_file(path, format_.name, MemoryReader.of(str(path), batch.schema, [batch]))


def _find_ends(dataset: Dataset, names: list[str], options: EdgeOptions, tables: _Tables) -> tuple[str, str]:
    """Return the columns of the two ends: those named, or else src and dst, or else the only two that fit."""
    chosen = {
        end: match_one(given, names, f"--{end}", dataset.name)
        for end, given in (("src", options.src), ("dst", options.dst))
        if given is not None
    }
    chosen |= {end: end for end in ("src", "dst") if end in names and end not in {*chosen, *chosen.values()}}
    if missing := [end for end in ("src", "dst") if end not in chosen]:
        rest = [name for name in names if name not in chosen.values()]
        if len(rest) > len(missing):
            rest = [name for name in rest if name != PANDAS_INDEX and _could_be_end(dataset, name, tables)]
        if len(rest) != len(missing):
            flags = " and ".join(f"--{end}" for end in missing)
            remedy = f"Say which to use with {flags}."
            raise UsageError(f"{dataset.name} has the columns {listed(names)}. {remedy}")
        chosen |= dict(zip(missing, sorted(rest, key=_end_order), strict=True))
    if chosen["src"] == chosen["dst"]:
        raise UsageError(f"--src and --dst both name {chosen['src']!r}.")
    return chosen["src"], chosen["dst"]


def _end_order(name: str) -> int:
    """Return a sort key that puts `source` before `target`, whatever the order of those columns."""
    return bool(_words(name) & _RECEIVER_WORDS) - bool(_words(name) & _SENDER_WORDS)


def _words(name: str) -> set[str]:
    """Split a name in snake case or camel case into lower-case words."""
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}


def _could_be_end(dataset: Dataset, name: str, tables: _Tables) -> bool:
    """Return whether a column could hold node ids.

    Ids that became floats or have a few bad cells count too. Otherwise an integer weight would be chosen.
    """
    reader = ColumnReader.whole(dataset, name)
    wants_text = [table.has_text_keys for table in tables]
    is_named_as_value = bool(_words(name) & _VALUE_WORDS)
    if name in dataset.partition_names:
        return False
    if is_text(reader.type):
        return any(wants_text) or (reader.is_untyped and holds_numbers(reader.sample(dataset)))
    if all(wants_text) and (is_named_as_value or not reader.is_untyped):
        return False
    if pa.types.is_integer(reader.type):
        return True
    if not (pa.types.is_floating(reader.type) or pa.types.is_decimal(reader.type)) or is_named_as_value:
        return False
    if any(wants_text) and reader.is_untyped:
        return True
    sample = as_float_array(next(reader.peek(dataset), pa.nulls(0, pa.float64())).drop_null())
    return bool(np.count_nonzero(sample[np.isfinite(sample)] % 1) <= len(sample) // 100)


def _value_column(dataset: Dataset, pattern: str) -> NumberColumn:
    """Return the column of edge values, which is filled when it is read."""
    return NumberColumn(
        dataset, _value_reader(dataset, pattern), "an edge's value is null.", width_if_empty=1
    )


def _value_reader(dataset: Dataset, pattern: str) -> ColumnReader:
    """Return a reader of the edge values that --edge-value names."""
    reader = _networkx_attribute(dataset, pattern)
    if reader is None:
        name = match_one(pattern, dataset.names, "--edge-value", dataset.name)
        reader = as_numbers(dataset, ColumnReader.at(dataset, (name,)), is_vector=True)
    if not is_number(leaf_type(reader.type)):
        column = f"{dataset.name}, column {reader.name!r}"
        raise DataError(f"{column}: edge values must be numbers or vectors, not {reader.type}.")
    return reader


def _is_header(tables: _Tables, cells: Sequence[str]) -> bool | None:
    """Return whether a first line of words is a header and not an edge, or None if that is unclear."""
    if {"src", "dst"} <= set(cells):
        return True
    are_nodes = [
        table.has_text_keys and cell in table.among_keys([cell])
        for table, cell in zip(tables, cells, strict=False)
    ]
    are_names = all(_words(cell) & (_SENDER_WORDS | _RECEIVER_WORDS) for cell in cells[:2])
    if not any(are_nodes):
        return True
    if all(are_nodes):
        return None if are_names else False
    return are_names or None


def _warn_if_endpoints_are_unclear(dataset: Dataset, options: EdgeOptions) -> None:
    """Warn if text with no header may be a matrix, or if its first column only counts the lines."""
    stored = [name for name in dataset.names if name not in dataset.partition_names]
    if not dataset.lacks_header or options.src or options.dst or len(stored) < 3:
        return
    if len(stored) == 3:
        first = next(ColumnReader.whole(dataset, stored[0]).peek(dataset), pa.nulls(0))
        are_integers = first.type == dataset.field(stored[2]).type == pa.int64()
        start = first[:1000].to_pylist() if are_integers else []
        if len(start) < 3 or start != list(range(len(start))):
            return
    warn(
        f"{dataset.name} has no header, and the first two of its {len(stored)} columns were taken as ends. "
        "If others are, name them with --src and --dst. If not, --src src --dst dst silences this."
    )


def _warn_of_declared_symmetry(dataset: Dataset, options: EdgeOptions) -> None:
    """Warn if --undirected is at odds with what the first line of a text file says about its edges."""
    if dataset.formats not in ([MATRIX_MARKET.name], [DELIMITED.name]):
        return
    with open_decompressed(dataset.parts[0].path) as file:
        first_line = file.read(200).partition(b"\n")[0].lower()
    if dataset.formats == [DELIMITED.name]:
        if re.match(rb"%\s*sym\b", first_line) and not options.undirected:  # as in KONECT's files
            warn(f"{dataset.name} says that it is undirected, but its edges go one way. Pass --undirected.")
    elif b"symmetric" in first_line and options.undirected and not options.dedupe:
        warn(
            f"{dataset.name} is symmetric, and so has each edge both ways already. --undirected doubles them."
        )


def _networkx_attribute(dataset: Dataset, name: str) -> ColumnReader | None:
    """Return a reader of `name` in the dictionaries that end NetworkX's lines, or None if there are none."""
    names = dataset.names
    if not dataset.lacks_header or len(names) != 3 or dataset.field(names[2]).type != pa.string():
        return None
    dictionaries = ColumnReader.whole(dataset, names[2])
    if not all(cell.startswith("{") for cell in dictionaries.sample(dataset)):
        return None
    reader = ColumnReader(name, dictionaries.stored, pa.string())
    return reader.with_cast(pa.float64(), _attribute_values, name)


def _attribute_values(dictionaries: pa.Array, name: str) -> pa.Array:
    """Extract the number under the key `name` from each dictionary's text."""
    import pyarrow.compute as pc

    from seqfeat.formats.text.numerals import to_floats

    pattern = rf"[{{ ]'{re.escape(name)}': (?:np\.\w+\()?(?P<value>[^,)}}]+)"
    return to_floats(pc.extract_regex(dictionaries, pattern).flatten()[0])
