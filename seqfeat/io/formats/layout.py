"""The output's columns, and what every output format provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array


@dataclass(frozen=True)
class ResultColumn:
    name: str
    dtype: str
    width: int | None = None  # None for a plain column

    @property
    def values_per_row(self) -> int:
        return self.width or 1

    @property
    def row_bytes(self) -> int:
        return self.values_per_row * np.dtype(self.dtype).itemsize

    @property
    def field(self) -> pa.Field:
        type_ = pa.from_numpy_dtype(np.dtype(self.dtype))
        if self.width is not None:
            type_ = pa.list_(pa.field("element", type_, nullable=False), self.width)
        return pa.field(self.name, type_, nullable=False)


@dataclass(frozen=True)
class Layout:
    kept: tuple[pa.Field, ...]
    results: tuple[ResultColumn, ...]

    @property
    def schema(self) -> pa.Schema:
        """With none of the input's metadata: pandas' own would describe columns that are gone."""
        return pa.schema([*self.kept, *(column.field for column in self.results)])


class Writer(Protocol):
    def append(self, encoded: Any) -> None:
        """Takes what the format's `encode` made, in row order."""

    def finish(self) -> None: ...


class Format(Protocol):
    def encode(self, kept: pa.Table, results: Sequence[Array]) -> Any:
        """Does all it can for one chunk, on any thread and in any order."""

    def writer(self, file: BinaryIO) -> Writer: ...


def conform(kept: pa.Table, schema: pa.Schema) -> pa.Table:
    """Raises where a value would change."""
    return kept if kept.schema.equals(schema) else kept.cast(schema)
