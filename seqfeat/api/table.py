"""This module has the public class `Table`."""

import functools
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from types import ModuleType, SimpleNamespace
from typing import Any, Literal, Self, cast

import numpy as np

from seqfeat.api.arguments import as_ids, as_tensors, is_cupy, options_from, public
from seqfeat.api.frames import as_arrow_table
from seqfeat.context import RunContext, issue_warnings
from seqfeat.data.arrays import Texts
from seqfeat.data.table import EmbeddingTable
from seqfeat.errors import DataError, UsageError
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import FOR_GRAPH, normalized, open_file, open_table, table_of
from seqfeat.inputs.tables.quantized import check_scales, packed_width
from seqfeat.inputs.tables.source import as_matrix
from seqfeat.ops.lookup import SharedTable
from seqfeat.options.declare import in_memory
from seqfeat.options.table import TableOptions

Hash = Literal["mod", "tf", "spark", "sklearn"]
Quantized = Literal["int8", "int4", "int2"]
DuplicateKeys = Literal["error", "first", "last"]

# A `Table` that 0.4.0 pickled names two classes by the modules that they were in.
sys.modules.setdefault("seqfeat.table", cast(ModuleType, SimpleNamespace(Table=EmbeddingTable)))
sys.modules.setdefault("seqfeat.arrays", sys.modules[Texts.__module__])


class Table:
    """A table holds the vectors that ids stand for. It stays on a device once used there, so reuse it."""

    @public
    def __init__(
        self,
        values: Any,
        keys: Any = None,
        *,
        normalize: Literal["l1", "l2"] | None = None,
        start_index: int = 0,
        padding_idx: int | None = None,
        hash: Hash | None = None,
        quantized: Quantized | None = None,
        duplicate_keys: DuplicateKeys = "error",
    ) -> None:
        """Make a table with a vector in each row. Without `keys`, id `i` is row `i - start_index`.

        The values may be used in place, or copied, so do not change them afterwards.
        """
        if isinstance(values, str | os.PathLike):
            raise UsageError("a table's file is opened with Table.open(path).")
        options = options_from(TableOptions, locals(), key=() if keys is None else "keys")
        if keys is None:
            _refuse_index_of_keys(values, options.start_index)
        tensors = as_tensors("the table", values)
        matrix = as_matrix(tensors)
        if matrix.shape[1] == 0:
            raise DataError("the table's vectors hold no values.")
        if options.normalize:
            matrix = normalized(matrix, options.normalize)
        found = None if keys is None else _checked_keys(keys, len(matrix), options)
        if options.quantized:
            packed_width(matrix, options.quantized, "the table")
            check_scales(matrix, options.quantized, "the table")
        table = table_of("the table", matrix, found, options.id_key, options)
        self.__setstate__((table, (table.width,) if options.quantized else tensors.shape[1:]))

    @classmethod
    @public
    def open(
        cls,
        path: str | os.PathLike[str],
        *,
        key: str | None = None,
        vector: str | Sequence[str] = (),
        one_hot: str | None = None,
        tensor: str | None = None,
        table_where: str | Sequence[str] = (),
        table_header: Literal["yes", "no"] | None = None,
        table_delimiter: str | None = None,
        table_encoding: str | None = None,
        table_list_separator: str | None = None,
        normalize: Literal["l1", "l2"] | None = None,
        start_index: int = 0,
        padding_idx: int | None = None,
        hash: Hash | None = None,
        quantized: Quantized | None = None,
        duplicate_keys: DuplicateKeys = "error",
    ) -> Self:
        """Read any file that --table takes. Each argument is the flag of the same name."""
        return cls._read(
            os.fspath(path), options_from(TableOptions, locals(), key=() if key is None else (key,))
        )

    @classmethod
    @public
    def from_frame(
        cls,
        frame: Any,
        *,
        key: str | None = None,
        vector: str | Sequence[str] = (),
        one_hot: str | None = None,
        table_where: str | Sequence[str] = (),
        table_list_separator: str | None = None,
        normalize: Literal["l1", "l2"] | None = None,
        start_index: int = 0,
        padding_idx: int | None = None,
        hash: Hash | None = None,
        quantized: Quantized | None = None,
        duplicate_keys: DuplicateKeys = "error",
    ) -> Self:
        """Read a pandas, Polars or Arrow frame as `open` reads a file. A named index is a column."""
        options = options_from(TableOptions, locals(), key=() if key is None else (key,))
        if key is None and not any(getattr(getattr(frame, "index", None), "names", ())):
            _refuse_index_of_keys(frame, options.start_index)
        return cls._read(in_memory("the frame", as_arrow_table(frame, "from_frame")), options)

    @classmethod
    def _read(cls, path: str, options: TableOptions) -> Self:
        table = cls.__new__(cls)
        with RunContext().active() as context:
            info = open_table(open_file(path, "a table", options), options, FOR_GRAPH)
            table._shared, table._shape = SharedTable(info), () if info.is_scalar else (info.width,)
            table._shared.load(is_on_gpu=False)
        issue_warnings(context.warnings)
        return table

    def __getstate__(self) -> tuple[EmbeddingTable, tuple[int, ...]]:
        return replace(self._shared.info.loaded, locate=None, categories=self.categories), self._shape

    def __setstate__(self, state: tuple[EmbeddingTable, tuple[int, ...]]) -> None:
        table, self._shape = state
        self._shared = SharedTable(TableInfo.of(table, is_scalar=not self._shape))

    @functools.cached_property
    def _for_lookup(self) -> SharedTable:
        """Return the table to look ids up in, which holds floats."""
        info = self._shared.info
        if info.dtype == "uint8" and not info.vector_name:
            remedy = "If its rows are packed, make a Table with --quantized. If not, convert it to floats."
            raise DataError(f"{info.name} is uint8. {remedy}")
        return SharedTable(info.in_floats()) if info.has_integers else self._shared

    @property
    def width(self) -> int:
        return self._shared.info.width

    @property
    def categories(self) -> tuple[int | str, ...] | None:
        """Return what each place stands for, if the table was opened with `one_hot`."""
        return self._shared.info.categories

    def __len__(self) -> int:
        return self._shared.info.length

    def __repr__(self) -> str:
        info = self._shared.info
        ids = "by position" if info.key_name is None else "by key"
        return f"<seqfeat.Table: {info.length:,} x {info.width} {info.dtype}, {ids}>"


def as_table(table: Any) -> Table:
    return table if isinstance(table, Table) else Table(table)


def for_lookup(table: Any) -> SharedTable:
    """Return a `Table` or an array as a table to look ids up in, which holds floats."""
    own = as_table(table)
    if own is not table and own._shared.info.has_integers:  # and so more likely the ids, in the wrong place
        remedy = (
            "To take them as values, make a Table of them. For packed rows, make a Table with --quantized."
        )
        raise DataError(f"the table is {own._shared.info.dtype}, but ids are looked up in floats. {remedy}")
    return own._for_lookup


def _refuse_index_of_keys(values: Any, start: int) -> None:
    """Raise if a pandas object has an index that does more than count its rows, and so may hold the ids."""
    pandas = sys.modules.get("pandas")
    if not (pandas and isinstance(values, pandas.Series | pandas.DataFrame)):
        return
    if not any(values.index.equals(pandas.RangeIndex(first, first + len(values))) for first in (0, start)):
        vectors = "data" if isinstance(values, pandas.Series) else "data.to_numpy()"
        raise UsageError(
            f"the table has an index that could be its keys. Pass Table({vectors}, keys=data.index) to look "
            "ids up in it. If an id is a row number, pass data.to_numpy() with no keys."
        )


def _checked_keys(keys: Any, rows: int, options: TableOptions) -> Any:
    """Convert the keys, and raise unless there is one for each row and none is null."""
    (found, nulls), _ = as_ids("keys", keys.get() if is_cupy(keys) else keys)
    if nulls:
        raise DataError(f"keys, row {np.concatenate(nulls).min()}: a key may not be null.")
    if len(found) != rows:
        raise DataError(f"the table has {rows} vectors and {len(found)} keys.")
    if isinstance(found, Texts) and options.padding_idx is not None:
        raise UsageError("padding_idx is a number, but the keys are strings.")
    return found
