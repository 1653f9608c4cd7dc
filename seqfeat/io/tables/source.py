"""Which table a user asks for, and what every format of table provides."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from seqfeat.arrays import Array, Texts
from seqfeat.errors import UsageError

NO_KEY = "none"


@dataclass(frozen=True)
class TableSource:
    path: str
    key: str | None = None
    vector: tuple[str, ...] = ()
    tensor: str | None = None
    normalize: str | None = None
    start_index: int = 0
    padding_idx: int | None = None

    def __post_init__(self) -> None:
        if self.vector and self.tensor is not None:
            raise UsageError("--vector and --tensor both choose the table's values. Give only one.")
        if self.start_index and self.key not in (None, NO_KEY):
            raise UsageError("--start-index is for a positional table, and --key makes this one keyed.")


class Kind(Enum):
    VECTORS = auto()
    FLOATS = auto()
    KEYS = auto()  # scalar integers or strings
    UNUSABLE_KEYS = auto()  # scalars that ids are sometimes stored as, and that cannot be looked up
    OTHER = auto()


@dataclass(frozen=True)
class Stored:
    """A column or tensor."""

    kind: Kind
    type: str
    rows: int | None = None  # given where a file's tensors may differ in length


class TableFile(Protocol):
    columns: dict[str, Stored]

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        """The keys, and each of `vectors` as a matrix."""
