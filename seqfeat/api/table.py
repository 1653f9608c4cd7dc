"""`Table`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from seqfeat.api.arguments import as_ids, as_tensors, is_cupy
from seqfeat.context import RunContext, issue_warnings
from seqfeat.data.arrays import Texts
from seqfeat.data.table import EmbeddingTable as Stored
from seqfeat.errors import DataError, UsageError
from seqfeat.inputs.tables.arrays import as_matrix
from seqfeat.inputs.tables.choice import FOR_GRAPH
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import normalized, open_file, open_table
from seqfeat.ops.lookup import SharedTable
from seqfeat.options.table import TableOptions


class Table:
    """Vectors that ids stand for. It stays on a device once it is used there, so reuse it."""

    def __init__(
        self,
        values: Any,
        keys: Any = None,
        *,
        normalize: Literal["l1", "l2"] | None = None,
        start_index: int = 0,
        padding_idx: int | None = None,
    ) -> None:
        """`values` has a vector in each row. Without `keys`, id `i` is row `i - start_index`.

        The values may be used in place, or copied, so do not change them afterwards.
        """
        if isinstance(values, str | os.PathLike):
            raise UsageError("a table's file is opened with Table.open(path).")
        options = TableOptions(
            key=() if keys is None else ("keys",),
            normalize=normalize,
            start_index=start_index,
            padding_idx=padding_idx,
        )
        tensors = as_tensors("the table", values)
        matrix = as_matrix(tensors)
        if matrix.shape[1] == 0:
            raise DataError("the table's vectors hold no values.")
        if options.normalize:
            matrix = normalized(matrix, options.normalize)
        found = None if keys is None else _checked_keys(keys, len(matrix), options)
        table = Stored("the table", matrix, found, options.id_key, options.start_index, options.padding_id)
        self.__setstate__((table, tensors.shape[1:]))

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        key: str | None = None,
        vector: str | Sequence[str] = (),
        tensor: str | None = None,
        table_where: str | Sequence[str] = (),
        table_header: Literal["yes", "no"] | None = None,
        normalize: Literal["l1", "l2"] | None = None,
        start_index: int = 0,
        padding_idx: int | None = None,
    ) -> Self:
        """Reads any file that --table takes. Each argument is the flag of the same name."""
        options = TableOptions(
            key=() if key is None else (key,),
            table_where=(table_where,) if isinstance(table_where, str) else tuple(table_where),
            vector=(vector,) if isinstance(vector, str) else tuple(vector),
            tensor=tensor,
            table_header=table_header,
            normalize=normalize,
            start_index=start_index,
            padding_idx=padding_idx,
        )
        table = cls.__new__(cls)
        with RunContext().active() as context:
            header = open_table(open_file(os.fspath(path), "a table", options), options, FOR_GRAPH)
            table._vectors, table._shape = SharedTable(header), () if header.is_scalar else (header.width,)
            table._vectors.load()
        issue_warnings(context.warnings)
        return table

    def __getstate__(self) -> tuple[Stored, tuple[int, ...]]:
        return replace(self._vectors.info.loaded, locate=None), self._shape

    def __setstate__(self, state: tuple[Stored, tuple[int, ...]]) -> None:
        table, self._shape = state
        self._vectors = SharedTable(TableInfo.of(table, is_scalar=not self._shape))

    @property
    def width(self) -> int:
        return self._vectors.info.width

    def __len__(self) -> int:
        return self._vectors.info.length

    def __repr__(self) -> str:
        header = self._vectors.info
        ids = "by position" if header.key_name is None else "by key"
        return f"<seqfeat.Table: {header.length:,} x {header.width} {header.dtype}, {ids}>"


def as_table(table: Any) -> Table:
    return table if isinstance(table, Table) else Table(table)


def for_lookup(table: Any) -> SharedTable:
    vectors = as_table(table)._vectors
    if vectors.info.has_integers:
        raise DataError(f"{vectors.info.name} is {vectors.info.dtype}, but ids are looked up in floats.")
    return vectors


def _checked_keys(keys: Any, rows: int, options: TableOptions) -> Any:
    (found, nulls), _ = as_ids("keys", keys.get() if is_cupy(keys) else keys)
    if nulls:
        raise DataError(f"keys, row {np.concatenate(nulls).min()}: a key may not be null.")
    if len(found) != rows:
        raise DataError(f"the table has {rows} vectors and {len(found)} keys.")
    if isinstance(found, Texts) and options.padding_idx is not None:
        raise UsageError("padding_idx is a number, but the keys are strings.")
    return found
