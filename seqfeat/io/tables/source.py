"""What every format of table provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from seqfeat.arrays import Array, Texts
from seqfeat.io.rows import Rows


class Kind(Flag):
    VECTORS = auto()
    FEATURES = auto()  # vectors of integers, and tensors of higher rank: only a graph takes them
    FLOATS = auto()
    INTEGERS = auto()
    BOOLEANS = auto()
    TEXTS = auto()
    UNUSABLE_KEYS = auto()  # scalars that ids are sometimes stored as, and that cannot be looked up
    OTHER = auto()
    KEYS = INTEGERS | TEXTS


@dataclass(frozen=True)
class Stored:
    """A column or tensor."""

    kind: Kind
    type: str
    rows: int = 0


class TableFile(Protocol):
    name: str
    files: list[Path]
    columns: dict[str, Stored]
    rows: Rows | None  # where the format can also be read as rows

    def blank(self, name: str) -> Array:
        """A column of numbers with its type and shape, and no rows."""

    def key_type(self, name: str) -> pa.DataType: ...

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        """The keys, and each of `vectors` as a matrix."""
