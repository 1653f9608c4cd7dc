"""This module opens a file as a `TableSource`, and chooses the keys and vectors of a `TableInfo` from it."""

import math
import re
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np

from seqfeat.context import warn
from seqfeat.data.arrays import Array, Texts, as_texts, is_text, to_arrow, type_name, widen_bfloat16
from seqfeat.data.names import PANDAS_INDEX, NoColumnError, in_own_case, match_all
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError, RowError, UsageError, listed, suggestion
from seqfeat.formats.detect import format_of
from seqfeat.formats.registry import NAMELESS, KeyedRows
from seqfeat.formats.text.options import TextOptions
from seqfeat.inputs.columns import compound
from seqfeat.inputs.dataset import Dataset, filtered
from seqfeat.inputs.load import RowReader
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.quantized import check_scales, packed_width
from seqfeat.inputs.tables.source import ArrayTable, ColumnarTable, Kind, TableSource, Vectors, as_matrix
from seqfeat.options.declare import InMemory
from seqfeat.options.table import NO_KEY, TableOptions
from seqfeat.options.where import Condition, conditions
from seqfeat.storage.changes import watch
from seqfeat.storage.files import File, file_at

_BYTES_PER_TEXT_KEY = 32
_NORMALIZE_STEP = 1 << 20  # values at a time, to keep the float64 temporaries small
# The kinds of column that can be the vectors of a table for lookups, and of a graph's nodes.
FOR_LOOKUP = Kind.VECTORS | Kind.CELLS | Kind.FLOATS | Kind.NUMERALS
FOR_GRAPH = FOR_LOOKUP | Kind.FEATURES | Kind.INTEGERS | Kind.BOOLEANS


def open_file(name: str, flag: str, options: TableOptions | None = None) -> TableSource:
    """Open the file or folder that `flag` names. Any `options` say how to read and filter its rows."""
    if name == "-":
        raise UsageError(f"{flag} needs a file or folder, not standard input.")
    text = text_options(options) if options else TextOptions("table", header_flag=None)
    where = conditions(options.table_where, "--table-where") if options else []
    return open_inputs([name], text, where, width_if_empty=None)


def text_options(options: TableOptions) -> TextOptions:
    """Return what a table's options say about how to read it if it is text."""
    named = [name for name in (*options.key, *options.vector, options.one_hot) if name and name != NO_KEY]
    return TextOptions.given("table", options, "table_", named=named)


def open_inputs(
    names: Sequence[str], text: TextOptions, where: Sequence[Condition], width_if_empty: int | None = 1
) -> TableSource:
    """Open inputs of any format as a table's source. Vectors have `width_if_empty` if there are no rows."""
    is_one_path = len(names) == 1 and names[0] != "-" and not isinstance(names[0], InMemory)
    file = open_own_format(file_at(names[0]), text) if is_one_path else None
    if file is None:
        return ColumnarTable(Dataset.open(names, text, where, unnamed_index=True).counted(), width_if_empty)
    if not where:
        return file
    if not file.dataset:
        raise UsageError(f"{where[0].flag} needs columns to test, and {file.name} holds only arrays.")
    return ColumnarTable(filtered(file.dataset, where), None, file.own_key)


def open_own_format(path: File, text: TextOptions) -> TableSource | None:
    """Open a file with its format's table opener. Return None if it is to be read as rows."""
    open_ = format_of(path).open_table if path.is_file() and not text.format else None
    if open_ is None:
        return None
    watch([path])
    opened = open_(path, text)
    if isinstance(opened, KeyedRows):
        dataset = Dataset.of_file(path, opened.format_name, opened.reader, text)
        return ColumnarTable(dataset, width_if_empty=None, own_key=opened.key)
    return ArrayTable(path, opened) if opened else None


def open_table(
    file: TableSource,
    options: TableOptions,
    usable: Kind = FOR_LOOKUP,
    taken: Collection[str] = (),
    flag: str = "--vector",
    key_flag: str = "--key",
    vectors: Vectors | None = None,
) -> TableInfo:
    """Choose and check a table's keys and, unless they are given, its vectors. No column `taken` is chosen.

    The flags are what messages call the two choices.
    """
    keys = tuple(name if name == NO_KEY else in_own_case(name, file.columns) for name in options.key)
    options = replace(
        options, key=keys, vector=tuple(in_own_case(name, file.columns) for name in options.vector)
    )
    with file.dataset.with_header_hint() if file.dataset else nullcontext():
        vectors = vectors or _open_vectors(file, options, usable, taken, flag)
        length, taken = vectors.length, {*taken, *vectors.columns}
        key = choose_key(file, options.id_key, length, taken, key_flag)
        for name in options.key[:-1]:
            choose_key(file, name, length, taken, "--key")
    if key is None and file.dataset and file.dataset.is_filtered:
        raise UsageError(f"leaving out rows of {file.name} would change the others' row numbers. Pass --key.")
    if key is not None and options.hash:
        raise UsageError(f"--hash is for a positional table, and {file.name} has keys.")
    if key is None and options.duplicate_keys != "error":
        raise UsageError(f"--duplicate-keys needs --key, because {file.name} is read by row number.")
    if key is not None and options.start_index:
        raise UsageError(f"--start-index is for a positional table, and {file.name} has keys.")
    keys_only = _without_values(file, key, length)
    if keys_only.has_text_keys:
        options.check_with_text_keys(file.name)
    used = list(dict.fromkeys([*vectors.columns, *options.key[:-1], *filter(None, [key])]))
    if len({file.columns[name].rows for name in used}) > 1:
        raise DataError(f"{file.name}: {listed(used)} differ in length.")
    blanks = vectors.blanks
    if any(math.prod(blank.shape[1:]) == 0 for blank in blanks):
        raise DataError(f"{file.name}: the table's vectors hold no values.")
    blank = _join_matrices([as_matrix(blank) for blank in blanks], options.normalize)
    if flag == "--vector":
        _warn_if_ids_are_a_dimension(file, options, vectors.columns)
    _warn_if_ids_are_ignored(file, options.id_key, length, taken, key_flag)

    def read() -> EmbeddingTable:
        keys, matrices = vectors.read(key)
        values = _join_matrices(matrices, options.normalize)
        if options.quantized:
            check_scales(values, options.quantized, file.name)
        return addressed(keys, values)

    def read_keys() -> EmbeddingTable:
        return addressed(keys_only.read().keys, np.empty((length, 0), np.float32))

    def addressed(keys: Array | Texts | None, values: Array) -> EmbeddingTable:
        table = replace(
            table_of(file.name, values, keys, key, options),
            locate=file.dataset.locate if file.dataset else None,
        )
        if keys is not None and options.key[1:]:
            keys = _join_keys([*(file.read(name, [])[0] for name in options.key[:-1]), keys], file)
            return replace(table, keys=keys, key_name=" + ".join(options.key), padding_id=None)
        return table

    # A row takes memory as it is stored unless it is mapped, and again if it is joined or normalized.
    row_bytes = 0 if vectors.is_mapped else sum(math.prod(each.shape[1:]) * each.itemsize for each in blanks)
    if len(blanks) > 1 or options.normalize is not None:
        row_bytes += blank.shape[1] * blank.itemsize
    return replace(
        keys_only,
        width=packed_width(blank, options.quantized, file.name) if options.quantized else blank.shape[1],
        dtype="float32" if options.quantized else type_name(blank.dtype),
        hash=options.hash,
        quantized=options.quantized,
        read=read,
        read_keys=read_keys,
        by_rows=vectors.by_rows and _joining(vectors.by_rows, options.normalize),
        held_bytes=keys_only.held_bytes + length * row_bytes,
        leading_keys=[open_keys(file, name, (), "--key") for name in options.key[:-1]],
        padding_id=options.padding_id,
        vectors=[] if vectors.categories else vectors.columns,  # labels are worth keeping
        vector_name=vectors.name,
        categories=vectors.categories,
        is_scalar=[blank.ndim for blank in blanks] == [1],
    )


def open_for_lookup(file: TableSource, options: TableOptions, taken: Collection[str] = ()) -> TableInfo:
    """Open a table to look ids up in. Integers and booleans are its values only if they are named."""
    is_named = bool(options.vector or options.tensor)
    # Among all columns, one of integers is more likely the keys than a dimension.
    is_named &= not ("*" in options.vector and not options.key and len(file.columns) > 1)
    return open_table(
        file, options, FOR_GRAPH if is_named or options.quantized else FOR_LOOKUP, taken
    ).in_floats()


def table_of(
    name: str, values: Array, keys: Array | Texts | None, key: str | None, options: TableOptions
) -> EmbeddingTable:
    """Return a table that ids address as the options say."""
    if options.hash and not len(values):
        raise DataError(f"{name} has no rows, so --hash has none to choose from.")
    if options.hash and len(values) == 1 and values.shape[1] > 1:
        warn(f"{name} has one row, so --hash gives it to every id. If its columns are buckets, transpose it.")
    return EmbeddingTable(
        name,
        values,
        keys,
        key,
        options.start_index,
        options.padding_id,
        quantized=options.quantized,
        hash=options.hash,
        duplicate_keys=options.duplicate_keys,
    )


def open_keys(file: TableSource, key: str | None, taken: Collection[str], flag: str) -> TableInfo:
    """Choose the keys of a table whose values are not needed, such as a list of nodes."""
    named = file.columns.get(key or "") or next(iter(file.columns.values()), None)
    length = named.rows if named else 0
    chosen = choose_key(file, key, length, taken, flag)
    _warn_if_ids_are_ignored(file, key, length, taken, flag)
    return _without_values(file, chosen, length)


def _without_values(file: TableSource, key: str | None, length: int) -> TableInfo:
    """Return a table of width 0 that has the column `key` as its keys."""
    key_type = None if key is None else file.key_type(key)
    key_bytes = 0 if key_type is None else _BYTES_PER_TEXT_KEY if is_text(key_type) else 8

    def read() -> EmbeddingTable:
        keys = None if key is None else file.read(key, [])[0]
        locate = file.dataset.locate if file.dataset else None
        return EmbeddingTable(file.name, np.empty((length, 0), np.float32), keys, key, locate=locate)

    return TableInfo(
        name=file.name,
        length=length,
        width=0,
        dtype="float32",
        read=read,
        held_bytes=length * key_bytes + (file.dataset.held_bytes if file.dataset else 0),
        key_name=key,
        key_type=key_type,
        has_untyped_keys=bool(key and file.dataset and file.dataset.is_untyped(key)),
        dataset=file.dataset,
        files=file.files,
    )


def _join_keys(keys: Sequence[Array | Texts | None], file: TableSource) -> Texts:
    """Join the columns of a compound key into one string for each row."""
    arrays = [key.to_arrow() if isinstance(key, Texts) else to_arrow(key) for key in keys if key is not None]
    try:
        return as_texts(compound.join_keys(arrays))
    except RowError as error:
        raise error.located(file.name, error.row) from error


def _join_matrices(matrices: Sequence[Array], normalize: str | None) -> Array:
    """Return the matrices side by side as one contiguous matrix, normalized if that is asked for."""
    values = matrices[0] if len(matrices) == 1 else np.hstack([widen_bfloat16(matrix) for matrix in matrices])
    # Copies only what is big-endian, in Fortran order, or interleaved with keys.
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    return normalized(values, normalize) if normalize else values


def _joining(matrices: RowReader[list[Array]], normalize: str | None) -> RowReader[Array]:
    return RowReader(matrices.stored, lambda rows: _join_matrices(matrices.read(rows), normalize))


def normalized(values: Array, norm: str) -> Array:
    """Scale each row to a norm of 1, in float32 at least, so that a 16-bit table is not rounded twice."""
    scaled = np.empty(values.shape, np.float64 if values.dtype == np.float64 else np.float32, like=values)
    step = max(1, _NORMALIZE_STEP // values.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), step):
            rows = widen_bfloat16(values[start : start + step]).astype(np.float64)
            if values.dtype == np.float64:  # whose squares could overflow or vanish
                rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1])
            norms = np.linalg.norm(rows, {"l1": 1, "l2": 2}[norm], axis=1, keepdims=True)
            scaled[start : start + step] = rows / np.where(norms == 0, 1, norms)
    return scaled


def _open_vectors(
    file: TableSource, options: TableOptions, usable: Kind, taken: Collection[str], flag: str
) -> Vectors:
    """Return the vectors that the options choose: a column of categories, or columns of numbers."""
    if options.one_hot is not None:
        from seqfeat.inputs.tables.one_hot import one_hot_vectors

        return one_hot_vectors(file, options.one_hot)
    names = _choose_vectors(file, options, usable, taken, flag)
    name = names[0] if len(names) == 1 and (file.dataset or names != [NAMELESS]) else None
    rows, blanks = file.columns[names[0]].rows, list(map(file.blank, names))
    return Vectors(
        name,
        names,
        rows,
        blanks,
        lambda key: file.read(key, names),
        file.is_mapped,
        by_rows=file.by_rows(names),
    )


def _choose_vectors(
    file: TableSource, options: TableOptions, usable: Kind, taken: Collection[str], flag: str
) -> list[str]:
    """Return the columns that hold the vectors: those named, or else the likeliest that are not `taken`."""
    columns, key = file.columns, options.id_key or file.own_key
    taken = {*taken, *options.key[:-1]}
    others = file.names_of_kind(~Kind.ROW_NUMBERS, {*taken, *filter(None, [key]), PANDAS_INDEX})
    if options.tensor is not None:
        chosen = match_all([options.tensor], columns, "--tensor", file.name)
        if len(chosen) > 1:
            raise UsageError(f"--tensor {options.tensor!r} matches {listed(chosen)}. Name one.")
    elif options.vector:
        # A glob skips the key.
        names = [name for name in columns if name in options.vector or name in others]
        chosen = match_all(options.vector, names, flag, file.name)
        if key is None and "*" in options.vector and len(chosen) > 1:
            chosen = [name for name in chosen if not _may_be_keys(file, name, chosen)] or chosen
    elif file.is_bare:
        # Words are never a dimension, and numbers that could be the keys are one only if --key is passed.
        left_out = Kind.TEXTS | Kind.NUMERALS if key is None else Kind.TEXTS
        chosen = [name for name in others if columns[name].kind not in left_out]
    else:
        likeliest_first = [Kind.VECTORS, Kind.FEATURES, Kind.CELLS, Kind.FLOATS | Kind.NUMERALS]
        likeliest_first = [Kind.FEATURES, *likeliest_first] if options.quantized else likeliest_first
        likeliest_first += [Kind.INTEGERS] * (len(columns) == 1)
        candidates = (file.names_of_kind(kind & usable, {*taken, key or ""}) for kind in likeliest_first)
        chosen = next(filter(None, candidates), [])
        if len(chosen) > 1:
            how = f"{flag} COL; a glob takes one column per dimension" if file.dataset else "--tensor NAME"
            raise UsageError(f"{file.name} could take its vectors from {listed(chosen)}. Choose with {how}.")
    unusable = [name for name in chosen or columns if not chosen or columns[name].kind not in usable]
    if unusable or not chosen:
        found = "; ".join(f"{name!r} is {columns[name].type}" for name in unusable[:10]) or "it is empty"
        numbers = "float16, bfloat16, float32 or float64" if usable == FOR_LOOKUP else "numbers"
        named = [] if chosen else file.names_of_kind(usable, {*taken, key or ""})
        remedy = f" If the values are in {listed(named)}, choose them with {flag}." if named else ""
        if (
            flag == "--vector"
            and not named
            and any(re.search("string|int|bool", columns[name].type) for name in unusable)
        ):
            remedy = " For a column of categories, pass --one-hot COL."
            if numeric := file.names_of_kind(FOR_GRAPH & ~usable, {*taken, key or ""}):
                name = "'*'" if numeric == [NAMELESS] else "COL"
                remedy += (
                    f" To take integers as values, pass --vector {name}, or for packed bytes --quantized."
                )
        raise DataError(f"{file.name}: a table needs one vector of {numbers} per row, but {found}.{remedy}")
    return chosen


def _may_be_keys(file: TableSource, name: str, chosen: list[str]) -> bool:
    """Return whether an untyped column that a glob matched looks like ids, and not like a dimension."""
    stands_out = name == chosen[0] or any(file.columns[other].kind == Kind.FLOATS for other in chosen)
    return file.columns[name].kind == Kind.NUMERALS and stands_out and file.has_distinct_integers(name)


def _warn_if_ids_are_a_dimension(file: TableSource, options: TableOptions, vectors: list[str]) -> None:
    """Warn if the first of many dimensions that the user did not name looks like ids."""
    is_unnamed = len(vectors) > 1 and (not options.vector or "*" in options.vector)
    has_key = options.id_key not in (None, NO_KEY) or file.own_key
    if not is_unnamed or has_key or file.columns[vectors[0]].rows < 3:
        return
    if file.has_distinct_integers(vectors[0]) and any(map(file.has_fractions, vectors[1:4])):
        cause = f"{vectors[0]!r} holds distinct whole numbers, and was read as a dimension."
        warn(f"{file.name}: {cause} If they are ids or row numbers, pass --key {vectors[0]}.")


def choose_key(
    file: TableSource, key: str | None, rows: int, taken: Collection[str], flag: str
) -> str | None:
    """Return the key column, or None if ids are row numbers. Raise if the choice is unclear or invalid."""
    key = key or file.own_key
    if key is None and (keys := possible_keys(file, rows, taken)):
        raise UsageError(
            f"{file.name} has columns that could be its keys: {listed(keys)}. Pass {flag} {keys[0]} "
            f"to look ids up in one, or {flag} {NO_KEY} if an id is a row number."
        )
    if key is None or key == NO_KEY:
        return None
    if (key := in_own_case(key, file.columns)) not in file.columns:
        keys = file.names_of_kind(Kind.KEYS)
        remedy = suggestion(key, keys) if keys else f"It has no keys: without {flag}, an id is a row number."
        raise NoColumnError(f"{flag} {key!r} is no column of {file.name}. {remedy}", key)
    column, is_untyped = file.columns[key], file.dataset and file.dataset.is_untyped(key)
    if column.kind not in Kind.CAN_BE_KEYS and not (is_untyped and column.kind == Kind.BOOLEANS):
        remedy = "Save them with .astype(str)." if column.kind == Kind.PICKLED else "Cast the column."
        cause = f"keys must be whole numbers or strings, not {column.type}"
        raise DataError(f"{file.name}, column {key!r}: {cause}. {remedy}")
    return key


def possible_keys(file: TableSource, rows: int, taken: Collection[str]) -> list[str]:
    """Return the columns of `rows` rows that could be keys, and are not `taken`."""
    return file.names_of_kind(Kind.KEYS | Kind.CELLS | Kind.PICKLED, taken, rows)


def _warn_if_ids_are_ignored(
    file: TableSource, key: str | None, rows: int, taken: Collection[str], flag: str
) -> None:
    """Warn if a table is read by row number, but has a column that may be ids, such as whole floats."""
    if key or file.own_key:
        return
    others = file.names_of_kind(Kind.FLOATS | Kind.DECIMALS | Kind.BYTES, taken, rows)
    if maybe_ids := [name for name in others if not file.has_fractions(name)]:
        warn(
            f"{file.name} was read by row number. If its ids are in {listed(maybe_ids)}, name that column "
            f"with {flag}. If not, {flag} {NO_KEY} silences this."
        )
