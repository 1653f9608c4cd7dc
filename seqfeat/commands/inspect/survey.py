"""`inspect`: what a file of any format holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from seqfeat.backends import devices
from seqfeat.commands.inspect.statistics import Tally
from seqfeat.commands.inspect.summary import ColumnSummary, Summary
from seqfeat.context import thread_pool
from seqfeat.data.arrays import (
    Array,
    contiguous,
    is_list,
    is_text,
    leaf_type,
    to_arrow,
    type_label,
    widen_bfloat16,
)
from seqfeat.data.names import match_all
from seqfeat.data.ragged import as_id_array
from seqfeat.data.schemas import ClashError
from seqfeat.data.span import BATCH_BYTES, Span
from seqfeat.errors import DataError, RowError
from seqfeat.formats.detect import format_of
from seqfeat.formats.text import samples
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.columns import spark
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_lists, as_numbers, paths_by_name
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.edges.open import open_own_format as open_edge_format
from seqfeat.inputs.tables.arrays import ArrayTable, as_matrix
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import open_file, open_own_format, open_table
from seqfeat.ops.lookup import row_finder
from seqfeat.ops.sequences import entry_type
from seqfeat.options.inspect import InspectOptions
from seqfeat.options.table import TableOptions
from seqfeat.storage.files import File, file_at


@dataclass(frozen=True)
class _Column:
    tally: Tally
    reader: ColumnReader
    ids: ColumnReader | None = None  # where they can be looked up in the table


def survey(inputs: Sequence[str], options: InspectOptions, table_options: TableOptions) -> Summary:
    text = TextOptions("anything", options.header, list_separator=options.list_separator)
    path, rows = file_at(inputs[0]), None
    if len(inputs) == 1 and path.is_file():
        file = open_own_format(path, text)
        if isinstance(file, ArrayTable):
            return _survey_arrays(path, file, options.column)
        rows = file.rows if file else open_edge_format(path)
    table = None
    if options.table is not None:
        table = open_table(open_file(options.table, "--table", table_options), table_options)
    return _survey_rows(rows or Dataset.open(inputs, text), options.column, table)


def _plain_label(view: ColumnReader) -> str:
    return type_label(view.type).replace("large_", "")


def _survey_rows(rows: Dataset, patterns: Sequence[str], table: TableInfo | None) -> Summary:
    paths = paths_by_name(rows)
    chosen = match_all(patterns, paths, "--column", rows.name) if patterns else list(paths)
    clashes = {name: clash for name in chosen if (clash := _clash(rows, paths[name]))}
    columns = [_column(rows, paths[name], table, bool(patterns)) for name in chosen if name not in clashes]
    shown = [column for column in columns if column]
    if not patterns and any(each.ids and not _has_floats(each.reader) for each in shown):
        # Beside lists of integers or strings, whole floats are weights or times sooner than ids.
        shown = [replace(each, ids=None) if _has_floats(each.reader) else each for each in shown]
    find = _finder(table) if table and any(column.ids for column in shown) else None

    def read(span: Span) -> int:
        done = 0
        for batch in span.read():
            for column in shown:
                try:
                    column.tally.add(column.reader.of(batch))
                    if column.ids and find:
                        column.tally.add_ids(column.ids.of(batch), find)
                except RowError as error:
                    error.column = None
                    column.tally.give_up(str(error.located(*span.place(error.row, done))))
            done += batch.num_rows
        return done

    views = (view for column in shown for view in (column.reader, column.ids) if view)
    spans = [span for part in rows.spans(list(dict.fromkeys(view.stored for view in views))) for span in part]
    readers = thread_pool()
    try:
        count = sum(readers.map(read, spans))
    finally:
        readers.shutdown(wait=False, cancel_futures=True)
    summaries = {column.tally.name: column.tally.summary() for column in shown}
    summaries |= {name: clash for name, clash in clashes.items() if patterns or len(paths[name]) == 1}
    return Summary(
        path=rows.name,
        format=", ".join(rows.formats),
        files=len(rows.parts),
        bytes=sum(part.path.stat().st_size for part in rows.parts)
        if rows.parts[0].path != Path("-")
        else None,
        rows=count,
        row_groups=rows.row_groups,
        columns=[summaries[name] for name in chosen if name in summaries],
        warnings=[],
    )


def _clash(rows: Dataset, path: tuple[str, ...]) -> ColumnSummary | None:
    """All that can be said of a column whose parts have no type in common."""
    try:
        rows.field(path[0])
    except ClashError as error:
        labels = dict.fromkeys(type_label(field.type) for field in rows.stored_fields(path[0]).values())
        note = str(error).removesuffix(error.remedy).strip()
        return ColumnSummary(name=".".join(path), type=" or ".join(labels), note=note)
    return None


def _column(rows: Dataset, path: tuple[str, ...], table: TableInfo | None, is_named: bool) -> _Column | None:
    """Of the fields of structs, only lists are shown unless they are named."""
    stored = ColumnReader.at(rows, path, in_every_part=False)
    is_in_vector = len(path) > 1 and spark.is_vector(leaf_type(ColumnReader.at(rows, path[:-1], False).type))
    if len(path) > 1 and not is_named and (is_in_vector or not is_list(stored.type)):
        return None
    label, note = type_label(rows.field(path[0]).type) if len(path) == 1 else _plain_label(stored), None
    try:
        view = _as_it_looks(rows, stored)
    except DataError as error:
        view, note = stored, str(error)
    if view.parses_lists:
        label += f" holding {_plain_label(view)}"
    elif is_text(view.type) and (separator := samples.list_separator(view.sample(rows))):
        note = f"its cells look like lists. If they are, pass --list-separator {separator!r}."
    wants_ids = table is not None and not table.leading_keys and (is_named or is_list(view.type))
    ids_view = _as_ids_of(rows, stored, view, table) if table and wants_ids else None
    return _Column(Tally(stored.name, label, view.type, note), view, ids_view)


def _has_floats(view: ColumnReader) -> bool:
    return bool(pa.types.is_floating(leaf_type(view.type)))


def _as_it_looks(rows: Dataset, stored: ColumnReader) -> ColumnReader:
    if spark.is_vector(leaf_type(stored.type)):
        return as_numbers(rows, stored)
    view = as_lists(rows, stored)
    if not view.parses_lists:
        return view
    for converted in (as_ids(rows, view, KeyKind()), as_numbers(rows, view)):
        if _converts(rows, converted):
            return converted
    return view


def _converts(rows: Dataset, view: ColumnReader) -> bool:
    try:
        return bool(list(islice(view.peek(rows), 1)))
    except DataError:
        return False


def _as_ids_of(
    rows: Dataset, stored: ColumnReader, looks: ColumnReader, table: TableInfo
) -> ColumnReader | None:
    view = as_ids(rows, stored, table.keys)
    try:
        table.check_ids("", entry_type(view.type))
    except DataError:
        return None
    is_doubtful = not pa.types.is_integer(leaf_type(looks.type))
    return None if is_doubtful and not _converts(rows, view) else view


def _finder(table: TableInfo) -> Callable[[pa.Array], Array]:
    find = row_finder(table.loaded, devices.start_cpu(threads=1))
    return lambda entries: find(as_id_array(entries))


def _survey_arrays(path: File, file: ArrayTable, patterns: Sequence[str]) -> Summary:
    names = match_all(patterns, file.columns, "--column", file.name) if patterns else list(file.columns)
    return Summary(
        path=file.name,
        format=format_of(path).value,
        files=1,
        bytes=path.stat().st_size,
        rows=max((file.columns[name].rows for name in names), default=0),
        row_groups=None,
        columns=[replace(_tally_array(file, name).summary(), nulls=None) for name in names],
        warnings=[],
    )


def _tally_array(file: ArrayTable, name: str) -> Tally:
    array, label = file.arrays.get(name), file.columns[name].type
    if array is None or not array.size or not array.ndim or widen_bfloat16(array[:0]).dtype.kind not in "iuf":
        return Tally(name, label, pa.null())
    if array.itemsize > 8:
        return Tally(name, label, pa.null())
    values = as_matrix(file.load(name))

    def piece(rows: slice) -> pa.Array:
        some = widen_bfloat16(values[rows])
        flat = to_arrow(contiguous(some, some.dtype.newbyteorder("=")))
        return flat if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    tally, step = Tally(name, label, piece(np.s_[:1]).type), max(1, BATCH_BYTES // values[0].nbytes)
    for start in range(0, len(values), step):
        tally.add(piece(np.s_[start : start + step]))
    return tally
