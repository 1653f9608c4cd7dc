"""This module reads a file of any format and summarizes its columns for `inspect`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice

import pyarrow as pa

from seqfeat.backends import devices
from seqfeat.commands.inspect.statistics import ColumnStatistics
from seqfeat.commands.inspect.summary import ColumnSummary, Summary
from seqfeat.context import thread_pool
from seqfeat.data import arrays
from seqfeat.data.arrays import is_list, is_text, leaf_type, type_label
from seqfeat.data.names import match_all
from seqfeat.data.ragged import as_id_array
from seqfeat.data.schemas import ClashError
from seqfeat.data.span import BATCH_BYTES, Span
from seqfeat.errors import DataError, RowError
from seqfeat.formats.detect import format_of
from seqfeat.formats.text import samples
from seqfeat.formats.text.options import TextOptions
from seqfeat.frozen import Frozen
from seqfeat.inputs.columns import spark
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_lists, as_numbers, paths_by_name
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.edges import open_own_format as open_edge_format
from seqfeat.inputs.parts import ONLY_PART
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import open_file, open_for_lookup, open_own_format
from seqfeat.inputs.tables.source import ArrayTable, as_matrix
from seqfeat.ops.lookup import row_finder
from seqfeat.ops.sequences import entry_type
from seqfeat.options.inspect import InspectOptions
from seqfeat.options.table import TableOptions
from seqfeat.storage.files import File, file_at


class _Column(Frozen):
    """A `_Column` pairs the statistics of a column with the readers that feed them."""

    statistics: ColumnStatistics
    reader: ColumnReader
    ids: ColumnReader | None = None  # set if the values can be looked up in the table


def survey(inputs: Sequence[str], options: InspectOptions, table_options: TableOptions) -> Summary:
    """Read all of `inputs`, which may be a dataset, a table or an edge list, and return their summary."""
    text = TextOptions.given("anything", options)
    path, dataset, table = file_at(inputs[0]), None, None
    if len(inputs) == 1 and path.is_file():
        file = open_own_format(path, text)
        if isinstance(file, ArrayTable):
            return _survey_arrays(path, file, options.column)
        dataset = file.dataset if file else open_edge_format(path)
    if options.table is not None:
        table = open_for_lookup(open_file(options.table, "--table", table_options), table_options)
    return _survey_dataset(dataset or Dataset.open(inputs, text), options.column, table)


def _survey_dataset(dataset: Dataset, patterns: Sequence[str], table: TableInfo | None) -> Summary:
    """Summarize the columns that match `patterns`, or all columns if there are no patterns."""
    paths = paths_by_name(dataset)
    chosen = match_all(patterns, paths, "--column", dataset.name) if patterns else list(paths)
    clashes = {name: clash for name in chosen if (clash := _describe_clash(dataset, paths[name]))}
    opened = (_open_column(dataset, paths[n], table, bool(patterns)) for n in chosen if n not in clashes)
    columns = [column for column in opened if column]
    if not patterns and any(each.ids and not _has_floats(each.reader) for each in columns):
        # Beside lists of integers or strings, whole floats are more likely weights or times than ids.
        columns = [replace(each, ids=None) if _has_floats(each.reader) else each for each in columns]
    rows = _read_columns(dataset, columns, table)
    summaries = {column.statistics.name: column.statistics.summary() for column in columns}
    summaries |= {name: clash for name, clash in clashes.items() if patterns or len(paths[name]) == 1}
    return Summary(
        path=dataset.name,
        format=", ".join(dataset.formats),
        files=len(dataset.parts),
        bytes=None if ONLY_PART in dataset.parts else sum(part.path.stat().st_size for part in dataset.parts),
        rows=rows,
        row_groups=dataset.row_groups,
        columns=[summaries[name] for name in chosen if name in summaries],
    )


def _read_columns(dataset: Dataset, columns: Sequence[_Column], table: TableInfo | None) -> int:
    """Add every row of the dataset to the columns' statistics, and return the number of rows."""
    find = _id_finder(table) if table and any(column.ids for column in columns) else None

    def read(span: Span) -> int:
        done = 0
        for batch in span.read():
            for column in columns:
                try:
                    column.statistics.add(column.reader.read(batch))
                    if column.ids and find:
                        column.statistics.add_ids(column.ids.read(batch), find)
                except RowError as error:
                    error.column = None
                    column.statistics.fail(str(error.located(*span.place(error.row, done))))
            done += batch.num_rows
        return done

    stored = dict.fromkeys(reader.stored for each in columns for reader in (each.reader, each.ids) if reader)
    spans, pool = [span for part in dataset.spans(list(stored)) for span in part], thread_pool()
    try:
        return sum(pool.map(read, spans))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _describe_clash(dataset: Dataset, path: tuple[str, ...]) -> ColumnSummary | None:
    """Return the summary of a column whose parts have no type in common, or None if they have one."""
    try:
        dataset.field(path[0])
    except ClashError as error:
        labels = dict.fromkeys(type_label(field.type) for field in dataset.stored_fields(path[0]).values())
        note = str(error).removesuffix(error.remedy).strip()
        return ColumnSummary(name=".".join(path), type=" or ".join(labels), note=note)
    return None


def _open_column(
    dataset: Dataset, path: tuple[str, ...], table: TableInfo | None, is_named: bool
) -> _Column | None:
    """Choose how to read a column. Return None for a struct's field that is neither a list nor named."""
    stored = ColumnReader.at(dataset, path, in_every_part=False)
    if len(path) > 1 and not is_named:
        parent = ColumnReader.at(dataset, path[:-1], in_every_part=False)
        if spark.is_vector(leaf_type(parent.type)) or not is_list(stored.type):
            return None
    label = type_label(dataset.field(path[0]).type) if len(path) == 1 else _plain_label(stored)
    try:
        reader, note = _guess_reader(dataset, stored), None
    except DataError as error:
        reader, note = stored, str(error)
    if reader.parses_lists:
        label += f" holding {_plain_label(reader)}"
    elif is_text(reader.type) and (separator := samples.list_separator(reader.sample(dataset))):
        note = f"its cells look like lists. If they are, pass --list-separator {separator!r}."
    wants_ids = table is not None and not table.leading_keys and (is_named or is_list(reader.type))
    ids = _id_reader(dataset, stored, reader, table) if table and wants_ids else None
    return _Column(ColumnStatistics(stored.name, label, reader.type, note), reader, ids)


def _plain_label(reader: ColumnReader) -> str:
    return type_label(reader.type).replace("large_", "")


def _has_floats(reader: ColumnReader) -> bool:
    return bool(pa.types.is_floating(leaf_type(reader.type)))


def _guess_reader(dataset: Dataset, stored: ColumnReader) -> ColumnReader:
    """Return a reader that decodes Spark vectors, and parses lists in text as ids or numbers if it can."""
    if spark.is_vector(leaf_type(stored.type)):
        return as_numbers(dataset, stored)
    reader = as_lists(dataset, stored)
    if reader.parses_lists:
        for converted in (as_ids(dataset, reader, KeyKind()), as_numbers(dataset, reader)):
            if _can_read(dataset, converted):
                return converted
    return reader


def _can_read(dataset: Dataset, reader: ColumnReader) -> bool:
    """Return True if `reader` converts the first rows of the dataset without an error."""
    try:
        return bool(list(islice(reader.peek(dataset), 1)))
    except DataError:
        return False


def _id_reader(
    dataset: Dataset, stored: ColumnReader, guessed: ColumnReader, table: TableInfo
) -> ColumnReader | None:
    """Return a reader of the column as ids of `table`, or None if its values cannot be such ids."""
    reader = as_ids(dataset, stored, table.keys)
    try:
        table.check_ids("", entry_type(reader.type))
    except DataError:
        return None
    return reader if pa.types.is_integer(leaf_type(guessed.type)) or _can_read(dataset, reader) else None


def _id_finder(table: TableInfo) -> Callable[[pa.Array], arrays.Array]:
    find = row_finder(table.loaded, devices.start_cpu(threads=1))
    return lambda entries: find(as_id_array(entries))


def _survey_arrays(path: File, file: ArrayTable, patterns: Sequence[str]) -> Summary:
    """Summarize a .npy, .npz or safetensors file, with each of its arrays as a column."""
    names = match_all(patterns, file.columns, "--column", file.name) if patterns else list(file.columns)
    return Summary(
        path=file.name,
        format=format_of(path).name,
        files=1,
        bytes=path.stat().st_size,
        rows=max((file.columns[name].rows for name in names), default=0),
        row_groups=None,
        columns=[_survey_array(file, name) for name in names],
    )


def _survey_array(file: ArrayTable, name: str) -> ColumnSummary:
    """Summarize one array. Only its type is shown unless it holds numbers of at most 64 bits."""
    array, label = file.arrays.get(name), file.columns[name].type
    if array is None or not array.size or not array.ndim:
        return ColumnSummary(name=name, type=label)
    if arrays.widen_bfloat16(array[:0]).dtype.kind not in "iuf" or array.itemsize > 8:
        return ColumnSummary(name=name, type=label)
    values = as_matrix(file.load(name))

    def to_batch(rows: arrays.Array) -> pa.Array:
        rows = arrays.widen_bfloat16(rows)
        flat = arrays.to_arrow(arrays.contiguous(rows, rows.dtype.newbyteorder("=")))
        return flat if array.ndim == 1 else pa.FixedSizeListArray.from_arrays(flat, values.shape[1])

    statistics = ColumnStatistics(name, label, to_batch(values[:1]).type)
    step = max(1, BATCH_BYTES // values[0].nbytes)
    for start in range(0, len(values), step):
        statistics.add(to_batch(values[start : start + step]))
    return replace(statistics.summary(), nulls=None)
