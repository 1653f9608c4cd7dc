"""This module defines what a file provides so that a table can be taken from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Flag, auto
from typing import Protocol

import pyarrow as pa

from seqfeat.data.arrays import Array, Texts
from seqfeat.inputs.dataset import Dataset
from seqfeat.storage.files import File


class Kind(Flag):
    """A `Kind` says what a column can serve as in a table. Kinds combine with `|`."""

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
    KEYS = INTEGERS | TEXTS | NUMERALS  # beside such a column, reading by row number needs --key none
    CAN_BE_KEYS = KEYS | FLOATS | DECIMALS | CELLS | ROW_NUMBERS


@dataclass(frozen=True)
class Stored:
    """This record describes one column or tensor of a file."""

    kind: Kind
    type: str
    rows: int = 0


class TableSource(Protocol):
    """A `TableSource` is an open file or dataset, whose keys and vectors are yet to be chosen."""

    name: str
    files: list[File]
    columns: dict[str, Stored]
    dataset: Dataset | None = None  # the dataset behind it, unless the file holds only arrays
    own_key: str | None = None  # the key column, if the format fixes one
    is_bare: bool = False  # whether its columns have no names, and so are all one matrix
    is_mapped: bool = False  # whether a column can be used as it lies in the file

    def blank(self, name: str) -> Array:
        """Return an array with the type and shape of a column of numbers, and no rows."""

    def key_type(self, name: str) -> pa.DataType: ...

    def has_fractions(self, name: str) -> bool:
        """Return whether a column of scalars has a value that is not whole, and so cannot hold ids."""

    def has_distinct_integers(self, name: str) -> bool:
        """Return whether a column of untyped text holds whole numbers that all differ."""
        return False

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        """Return the keys, and each of `vectors` as a matrix."""
