"""The one way in for tables."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from seqfeat.arrays import BFLOAT16, Array, Texts
from seqfeat.errors import DataError, UsageError, listed, suggestion
from seqfeat.io.names import match_all
from seqfeat.io.rows import ROW_MAGICS, leading_bytes
from seqfeat.io.tables import mapped
from seqfeat.io.tables.columnar import ColumnarTable
from seqfeat.io.tables.source import NO_KEY, Kind, Stored, TableFile, TableSource
from seqfeat.table import Table

__all__ = ["TableSource", "load_table"]

_NORMALIZE_STEP = 1 << 20  # values at a time, to keep the float64 temporaries small


class LoadedTable(NamedTuple):
    table: Table
    files: list[Path]
    warnings: list[str]


def load_table(source: TableSource) -> LoadedTable:
    file, paths = _open(source.path)
    vectors = _choose_vectors(source, file.columns)
    key = _choose_key(source, file.columns, vectors)
    keys, matrices = file.read(key, vectors)
    if isinstance(keys, Texts) and source.padding_idx is not None:
        raise UsageError(f"--padding-idx is a number, but the keys of {source.path} are strings.")
    if len({len(matrix) for matrix in matrices} | ({len(keys)} if keys is not None else set())) > 1:
        raise DataError(f"{source.path}: {listed([*vectors, *filter(None, [key])])} differ in length.")
    values = matrices[0] if len(matrices) == 1 else np.hstack([_computable(matrix) for matrix in matrices])
    if values.shape[1] == 0:
        raise DataError(f"{source.path}: the table's vectors hold no values.")
    # Copies only what is big-endian, in Fortran order, or interleaved with keys.
    values = np.ascontiguousarray(values, values.dtype.newbyteorder("="))
    if source.normalize:
        values = _normalized(values, order={"l1": 1, "l2": 2}[source.normalize])
    padding_id = None if source.padding_idx is None else source.padding_idx + source.start_index
    table = Table(source.path, values, keys, key, source.start_index, padding_id)
    return LoadedTable(table, paths, _warnings(source, file.columns, vectors))


def _open(name: str) -> tuple[TableFile, list[Path]]:
    path = Path(name)
    if name == "-":
        raise UsageError("--table needs a file or folder, not standard input.")
    if path.is_file():
        magic = leading_bytes(path)
        if magic.startswith(mapped.NPY_MAGIC):
            return mapped.open_npy(path), [path]
        if not magic.startswith(ROW_MAGICS):
            if mapped.is_safetensors(magic):
                return mapped.open_safetensors(path), [path]
            raise DataError(f"{name} is not a .npy, safetensors, Parquet or Arrow file.")
    table = ColumnarTable(name)
    return table, table.files


def _choose_vectors(source: TableSource, columns: dict[str, Stored]) -> list[str]:
    patterns, flag = (
        ((source.tensor,), "--tensor") if source.tensor is not None else (source.vector, "--vector")
    )
    if patterns:
        chosen = match_all(patterns, columns, flag, source.path)
        if source.tensor is not None and len(chosen) > 1:
            raise UsageError(f"--tensor {source.tensor!r} matches {listed(chosen)}. Name one.")
    else:
        chosen = _of_kind(columns, Kind.VECTORS) or _of_kind(columns, Kind.FLOATS)
        if len(chosen) > 1:
            raise UsageError(
                f"{source.path} could take its vectors from {listed(chosen)}. "
                "Choose with --tensor NAME or --vector COL; a glob takes one column per dimension."
            )
    unusable = [name for name in chosen or columns if columns[name].kind not in (Kind.VECTORS, Kind.FLOATS)]
    if unusable or not chosen:
        found = "; ".join(f"{name!r} is {columns[name].type}" for name in unusable[:10]) or "it is empty"
        raise DataError(
            f"{source.path}: a table needs one vector of float16, bfloat16, float32 or float64 per row, "
            f"but {found}."
        )
    return chosen


def _choose_key(source: TableSource, columns: dict[str, Stored], vectors: list[str]) -> str | None:
    if source.key is None:
        keys = _beside(vectors, columns, Kind.KEYS)
        if keys:
            raise UsageError(
                f"{source.path} has columns that could be its keys: {listed(keys)}. Pass --key {keys[0]} "
                f"to look ids up in one, or --key {NO_KEY} if an id is a row number."
            )
    if source.key is None or source.key == NO_KEY:
        return None
    if source.key not in columns:
        keys = _of_kind(columns, Kind.KEYS)
        remedy = (
            suggestion(source.key, keys) if keys else "It has no keys: without --key, an id is a row number."
        )
        raise UsageError(f"--key {source.key!r} is no column of {source.path}. {remedy}")
    if columns[source.key].kind != Kind.KEYS:
        raise DataError(
            f"{source.path}, column {source.key!r}: keys must be integers or strings, "
            f"not {columns[source.key].type}. Cast the column."
        )
    return source.key


def _warnings(source: TableSource, columns: dict[str, Stored], vectors: list[str]) -> list[str]:
    """Ids easily turn into floats, as in a pandas merge. A float is as often a score, so it is no error."""
    doubtful = _beside(vectors, columns, Kind.FLOATS) + _beside(vectors, columns, Kind.UNUSABLE_KEYS)
    if source.key is not None or not doubtful:
        return []
    return [
        f"{source.path} was read by row number. If its ids are in {listed(doubtful)}, store them as integers "
        f"or strings and pass --key. If not, --key {NO_KEY} silences this."
    ]


def _beside(vectors: list[str], columns: dict[str, Stored], kind: Kind) -> list[str]:
    """The other columns of that kind that have a value for each vector."""
    rows, chosen = columns[vectors[0]].rows, set(vectors)
    return [name for name in _of_kind(columns, kind) if name not in chosen and columns[name].rows == rows]


def _of_kind(columns: dict[str, Stored], kind: Kind) -> list[str]:
    return [name for name, column in columns.items() if column.kind == kind]


def _computable(values: Array) -> Array:
    if values.dtype != BFLOAT16:
        return values
    return (values.view(np.uint16).astype(np.uint32) << 16).view(np.float32)


def _normalized(values: Array, order: int) -> Array:
    """In float32 at least, so that a 16-bit table is not rounded a second time."""
    scaled = np.empty(values.shape, np.float64 if values.dtype == np.float64 else np.float32)
    step = max(1, _NORMALIZE_STEP // values.shape[1])
    with np.errstate(invalid="ignore"):
        for start in range(0, len(values), step):
            rows = _computable(values[start : start + step]).astype(np.float64)
            if values.dtype == np.float64:  # whose squares could overflow or vanish
                rows = np.ldexp(rows, -np.frexp(np.abs(rows).max(axis=1, keepdims=True))[1])
            norms = np.linalg.norm(rows, order, axis=1, keepdims=True)
            scaled[start : start + step] = rows / np.where(norms == 0, 1, norms)
    return scaled
