"""What every format of table provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Protocol

import pyarrow as pa

from seqfeat.data.arrays import Array, Texts
from seqfeat.inputs.dataset import Dataset
from seqfeat.storage.files import File


class Kind(Flag):
    VECTORS = auto()
    FEATURES = auto()  # vectors of integers, and tensors of higher rank: only a graph takes them
    FLOATS = auto()
    INTEGERS = auto()
    BOOLEANS = auto()
    TEXTS = auto()
    DECIMALS = auto()
    BYTES = auto()
    CELLS = auto()  # vectors written as text
    NUMERALS = auto()  # untyped, and so either keys or one dimension of the vectors
    ROW_NUMBERS = auto()  # an index of pandas that only counts the rows
    PICKLED = auto()
    OTHER = auto()
    KEYS = INTEGERS | TEXTS | NUMERALS  # what a table is not read by position without being told
    CAN_BE_KEYS = KEYS | FLOATS | DECIMALS | CELLS | ROW_NUMBERS


@dataclass(frozen=True)
class Stored:
    """A column or tensor."""

    kind: Kind
    type: str
    rows: int = 0


class TableSource(Protocol):
    name: str
    files: list[File]
    columns: dict[str, Stored]
    rows: Dataset | None = None  # where the format can also be read as rows
    own_key: str | None = None  # where the format leaves no doubt
    is_bare: bool = False  # whether its columns have no names, and so are all one matrix
    is_mapped: bool = False  # whether a column can be used as it lies in the file

    def blank(self, name: str) -> Array:
        """A column of numbers with its type and shape, and no rows."""

    def key_type(self, name: str) -> pa.DataType: ...

    def has_fractions(self, name: str) -> bool:
        """Of a column of scalars, which then cannot hold ids."""

    def has_distinct_integers(self, name: str) -> bool:
        """Of a column of untyped text."""
        return False

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        """The keys, and each of `vectors` as a matrix."""
