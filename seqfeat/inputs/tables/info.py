"""This module describes a table before its values are read."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, bare_rows, is_text, to_arrow
from seqfeat.data.packed import packed_type, row_bytes_of
from seqfeat.data.table import Categories, EmbeddingTable
from seqfeat.errors import DataError
from seqfeat.formats.arrow import MemoryReader
from seqfeat.frozen import Frozen
from seqfeat.inputs.columns import compound
from seqfeat.inputs.columns.reader import KeyKind
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import RowReader
from seqfeat.storage.files import File


class TableInfo(Frozen, eq=False, kw_only=True):
    """A `TableInfo` knows a table's shape and keys, and reads its values when they are first needed."""

    name: str
    length: int
    width: int
    dtype: str
    read: Callable[[], EmbeddingTable]
    read_keys: Callable[[], EmbeddingTable] | None = None  # does the same without the vectors
    by_rows: RowReader[Array] | None = None  # reads the vectors for some rows of `dataset`
    held_bytes: int = 0  # about how much memory it takes once read; a mapped file takes none
    key_name: str | None = None
    key_type: pa.DataType | None = None
    has_untyped_keys: bool = False  # from text, which does not tell numbers from strings
    leading_keys: Sequence["TableInfo"] = ()  # the columns of a compound key before its last
    padding_id: int | None = None
    vectors: Sequence[str] = ()  # the columns that hold the values
    vector_name: str | None = None  # where there is one such column, and it has a name
    is_scalar: bool = False  # whether a row holds a plain number
    categories: Categories | None = None
    hash: str | None = None
    quantized: str | None = None  # if so, `dtype` is that of the values that the codes stand for
    was_integers: bool = False  # before its values were made floats
    dataset: Dataset | None = None
    files: Sequence[File] = ()

    @classmethod
    def of(cls, table: EmbeddingTable, is_scalar: bool = False) -> Self:
        """Describe a table that is already in memory."""
        keys, key_type = table.keys, None
        if keys is not None:
            key_type = pa.large_string() if isinstance(keys, Texts) else pa.from_numpy_dtype(keys.dtype)
        return cls(
            name=table.name,
            length=len(table.values),
            width=table.width,
            dtype="float32" if table.quantized else table.value_type,
            read=lambda: table,
            key_name=table.key_name,
            key_type=key_type,
            is_scalar=is_scalar,
            categories=table.categories,
            hash=table.hash,
            padding_id=table.padding_id,
            quantized=table.quantized,
        )

    @functools.cached_property
    def loaded(self) -> EmbeddingTable:
        return self.read()

    @functools.cached_property
    def addressed(self) -> EmbeddingTable:
        """Return the table for finding ids in. It lacks the vectors, unless they have been read anyway."""
        return self.read_keys() if self.read_keys and "loaded" not in self.__dict__ else self.loaded

    @property
    def value_bytes(self) -> int:
        return self.length * row_bytes_of(
            packed_type(self.quantized) if self.quantized else self.dtype, self.width
        )

    @property
    def is_float64(self) -> bool:
        """Return whether results are float64 by default."""
        return self.dtype == "float64" and not self.was_integers

    def in_floats(self) -> Self:
        """Return the table with any integers or booleans as floats that hold them."""
        if not self.has_integers:
            return self
        dtype = "float32" if np.dtype(self.dtype).itemsize <= 2 else "float64"

        def read() -> EmbeddingTable:
            table = self.__dict__.get("loaded") or self.read()  # which need not be held as well
            return replace(table, values=table.values.astype(dtype))

        floats = replace(self, dtype=dtype, read=read, by_rows=None, was_integers=True)
        return replace(floats, held_bytes=self.held_bytes + floats.value_bytes)

    @property
    def has_text_keys(self) -> bool:
        return self.key_type is not None and is_text(self.key_type)

    @property
    def keys(self) -> KeyKind:
        return KeyKind(self.has_text_keys, self.has_untyped_keys)

    def among_keys(self, texts: Sequence[str]) -> set[str]:
        """Return those of `texts` that are keys. Each call scans all the keys."""
        import pyarrow.compute as pc

        keys = self.addressed.keys
        assert isinstance(keys, Texts)
        return set(keys.to_arrow().filter(pc.is_in(keys.to_arrow(), Texts.of(texts).to_arrow())).to_pylist())

    @property
    def has_integers(self) -> bool:
        return "float" not in self.dtype

    def check_ids(self, column: str, type_: pa.DataType, remedy: str = "") -> None:
        """Raise if ids of `type_` cannot be looked up in the table. `column` says where the ids are."""
        if pa.types.is_null(type_):
            return
        if not (pa.types.is_integer(type_) or is_text(type_)):
            cause = f"{column} holds {type_}, but it must hold ids: whole numbers or strings."
            raise DataError(cause + remedy)
        if self.hash:
            if is_text(type_) and self.hash == "mod":
                raise DataError(
                    f"{column} holds strings, but --hash mod needs integers. The other hashes take text."
                )
            return
        if is_text(type_) and self.key_type is None:
            raise DataError(
                f"{column} holds strings, but {self.name} is read by row number. "
                "Name its column of strings with --key, or pass --hash."
            )
        if is_text(type_) != self.has_text_keys and not self.has_untyped_keys:
            have, want = ("integers", "strings") if self.has_text_keys else ("strings", "integers")
            raise DataError(f"{column} holds {have}, but the keys of {self.name} are {want}.")

    def key_dataset(self) -> Dataset:
        """Return a dataset with one row for each of the table's, which holds its key if it has one."""
        parts = [part for part in (*self.leading_keys, self) if part.key_type is not None]
        types = [pa.large_string() if part.key_type == pa.string_view() else part.key_type for part in parts]
        schema = pa.schema(zip((part.key_name for part in parts), types, strict=True))

        def batches() -> list[pa.RecordBatch]:
            keys = self.addressed.keys if parts else None
            if keys is None:
                return [bare_rows(self.length)]
            column = keys.to_arrow() if isinstance(keys, Texts) else to_arrow(keys)
            columns = compound.split(column, types) if self.leading_keys else [column.cast(types[0])]
            return [pa.record_batch(columns, schema=schema)]

        return Dataset.in_memory(MemoryReader(self.name, schema, self.length, batches))
