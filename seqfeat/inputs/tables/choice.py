"""These functions choose which columns of a file are a table's vectors, and which are its keys."""

from collections.abc import Collection

from seqfeat.context import warn
from seqfeat.data.names import PANDAS_INDEX, NoColumnError, match_all
from seqfeat.errors import DataError, UsageError, listed, suggestion
from seqfeat.inputs.tables.source import Kind, TableSource
from seqfeat.options.table import NO_KEY, TableOptions

FOR_LOOKUP = Kind.VECTORS | Kind.CELLS | Kind.FLOATS | Kind.NUMERALS
FOR_GRAPH = FOR_LOOKUP | Kind.FEATURES | Kind.INTEGERS | Kind.BOOLEANS


def choose_vectors(
    file: TableSource, options: TableOptions, usable: Kind, taken: Collection[str], flag: str
) -> list[str]:
    """Return the columns that hold the vectors: those named, or else the likeliest that are not `taken`."""
    columns, key = file.columns, options.id_key or file.own_key
    taken = {*taken, *options.key[:-1]}
    others = [
        name for name in _names_of_kind(file, ~Kind.ROW_NUMBERS, taken) if name not in (key, PANDAS_INDEX)
    ]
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
        # Words are no dimension. Nor are numbers that could be the keys, until --key names those.
        left_out = Kind.TEXTS | Kind.NUMERALS if key is None else Kind.TEXTS
        chosen = [name for name in others if columns[name].kind not in left_out]
    else:
        likeliest_first = [Kind.VECTORS, Kind.FEATURES, Kind.CELLS, Kind.FLOATS | Kind.NUMERALS]
        likeliest_first += [Kind.INTEGERS] * (len(columns) == 1)
        candidates = (_names_of_kind(file, kind & usable, {*taken, key or ""}) for kind in likeliest_first)
        chosen = next(filter(None, candidates), [])
        if len(chosen) > 1:
            how = f"{flag} COL; a glob takes one column per dimension" if file.dataset else "--tensor NAME"
            raise UsageError(f"{file.name} could take its vectors from {listed(chosen)}. Choose with {how}.")
    unusable = [name for name in chosen or columns if not chosen or columns[name].kind not in usable]
    if unusable or not chosen:
        found = "; ".join(f"{name!r} is {columns[name].type}" for name in unusable[:10]) or "it is empty"
        numbers = "float16, bfloat16, float32 or float64" if usable == FOR_LOOKUP else "numbers"
        raise DataError(f"{file.name}: a table needs one vector of {numbers} per row, but {found}.")
    return chosen


def _may_be_keys(file: TableSource, name: str, chosen: list[str]) -> bool:
    """Return whether an untyped column that a glob matched looks like ids, and not like a dimension."""
    stands_out = name == chosen[0] or any(file.columns[other].kind == Kind.FLOATS for other in chosen)
    return file.columns[name].kind == Kind.NUMERALS and stands_out and file.has_distinct_integers(name)


def warn_if_ids_are_a_dimension(file: TableSource, options: TableOptions, vectors: list[str]) -> None:
    """Warn if the first of many dimensions that the user did not name looks like ids."""
    is_unnamed = len(vectors) > 1 and (not options.vector or "*" in options.vector)
    has_key = options.id_key not in (None, NO_KEY) or file.own_key
    if not is_unnamed or has_key or file.columns[vectors[0]].rows < 3:
        return
    if file.has_distinct_integers(vectors[0]) and any(map(file.has_fractions, vectors[1:4])):
        warn(
            f"{file.name}: {vectors[0]!r} holds distinct whole numbers, and was read as a dimension. "
            f"If they are ids or row numbers, pass --key {vectors[0]}."
        )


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
    if key not in file.columns:
        keys = _names_of_kind(file, Kind.KEYS)
        remedy = suggestion(key, keys) if keys else f"It has no keys: without {flag}, an id is a row number."
        raise NoColumnError(f"{flag} {key!r} is no column of {file.name}. {remedy}", key)
    column, is_untyped = file.columns[key], file.dataset and file.dataset.is_untyped(key)
    if column.kind not in Kind.CAN_BE_KEYS and not (is_untyped and column.kind == Kind.BOOLEANS):
        remedy = "Save them with .astype(str)." if column.kind == Kind.PICKLED else "Cast the column."
        raise DataError(
            f"{file.name}, column {key!r}: keys must be whole numbers or strings, not {column.type}. {remedy}"
        )
    return key


def possible_keys(file: TableSource, rows: int, taken: Collection[str]) -> list[str]:
    """Return the columns of `rows` rows that could be keys, and are not `taken`."""
    return _names_of_kind(file, Kind.KEYS | Kind.CELLS | Kind.PICKLED, taken, rows)


def warn_if_ids_are_ignored(
    file: TableSource, key: str | None, rows: int, taken: Collection[str], flag: str
) -> None:
    """Warn if a table is read by row number beside floats that may be ids, as a pandas merge leaves them."""
    if key or file.own_key:
        return
    others = _names_of_kind(file, Kind.FLOATS | Kind.DECIMALS | Kind.BYTES, taken, rows)
    if maybe_ids := [name for name in others if not file.has_fractions(name)]:
        warn(
            f"{file.name} was read by row number. If its ids are in {listed(maybe_ids)}, name that column "
            f"with {flag}. If not, {flag} {NO_KEY} silences this."
        )


def _names_of_kind(
    file: TableSource, kind: Kind, taken: Collection[str] = (), rows: int | None = None
) -> list[str]:
    """Return the columns of a kind that are not `taken`, and that have `rows` rows if that is given."""
    return [
        name
        for name, column in file.columns.items()
        if column.kind in kind and name not in taken and rows in (None, column.rows)
    ]
