"""The columns that a feature reads: the input's, their struct fields, and earlier features' results."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

import pyarrow as pa

from seqfeat.data.arrays import Array, plain_array
from seqfeat.data.names import NoColumnError, match, only
from seqfeat.data.ragged import Decoded, Lists, Values, leaf_count
from seqfeat.errors import UsageError
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_numbers, paths_by_name
from seqfeat.inputs.dataset import Dataset

_MIN_BYTES_PER_ENTRY = 2  # of a list in text


@dataclass(frozen=True)
class Batch:
    """Some consecutive rows, and what has been computed for them so far."""

    rows: pa.Table | pa.RecordBatch
    position: int = 0
    computed: dict[str, Values] = field(default_factory=dict)
    # Totals, and what to add to them once the rows are done. Rows that fail may be tried again.
    counted: list[tuple[Array, Array | Sequence[int]]] = field(default_factory=list)

    def __len__(self) -> int:
        return int(self.rows.num_rows)


class SizeEstimate(NamedTuple):
    """How large a column of lists is: `growth` values for each of an input column's, up to `most` a row."""

    column: "BoundColumn"
    growth: float = 1
    most: float = float("inf")

    def values(self, input_values: int, rows: int) -> float:
        return min(input_values * self.growth, rows * self.most) if rows else input_values * self.growth


@dataclass(frozen=True)
class BoundColumn:
    path: tuple[str, ...]
    type: pa.DataType
    reader: ColumnReader | None = None  # unless it is an earlier result
    follows: SizeEstimate | None = None

    @property
    def is_computed(self) -> bool:
        return self.reader is None

    @property
    def stored(self) -> str:
        """The input's column that it comes from."""
        return self.reader.stored if self.reader else self.name

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def size(self) -> SizeEstimate | None:
        """None where it is computed and has the same size in every row."""
        return self.follows if self.is_computed else SizeEstimate(self)

    def through(self, view: ColumnReader | None) -> "BoundColumn":
        return replace(self, type=view.type, reader=view) if view else self

    def of(self, frame: Batch) -> pa.Array | Lists | Decoded:
        if self.reader:
            return self.reader.of(frame.rows)
        values = frame.computed[self.name]
        return values if isinstance(values, Lists) else Decoded(values)

    def after(self, leading: Sequence[ColumnReader]) -> "BoundColumn":
        """As the last part of a compound key."""
        return self.through(self.reader and self.reader.after(leading))

    def count_values(self, batch: pa.RecordBatch) -> int:
        """About how many it holds, without converting any."""
        stored = plain_array(batch.column(self.stored))
        is_text = self.reader and self.reader.parses_lists
        return int(stored.nbytes) // _MIN_BYTES_PER_ENTRY if is_text else leaf_count(stored)


class Scope:
    def __init__(self, rows: Dataset, called: str = "the input") -> None:
        self.rows, self._called = rows, called
        self.computed: dict[str, BoundColumn] = {}

    def find(self, patterns: Sequence[str], flag: str) -> list[BoundColumn]:
        """In the order given. A glob gives schema order, and passes over what is already chosen."""
        chosen: list[BoundColumn] = []
        for pattern in patterns:
            paths = self._input_paths(pattern)
            names = {**paths, **self.computed} if self._may_mean_results(pattern, paths) else paths
            taken = set() if pattern in names else {column.name for column in chosen}
            with self.rows.with_header_hint():
                found = match(pattern, names, flag, self._called)
            chosen += [self._column(name, paths, flag) for name in found if name not in taken]
        return chosen

    def find_one(self, pattern: str, flag: str, own_flag: str | None = None) -> BoundColumn:
        """`own_flag` would name it for these rows alone."""
        try:
            return only(self.find([pattern], flag), pattern, flag)
        except NoColumnError as error:
            if own_flag not in (None, flag):
                error.add(f"If they name it differently, pass {own_flag}.")
            raise

    def as_ids(self, column: BoundColumn, keys: KeyKind, remedy: str) -> BoundColumn:
        return column.through(column.reader and as_ids(self.rows, column.reader, keys, remedy))

    def as_numbers(self, column: BoundColumn, remedy: str = "") -> BoundColumn:
        return column.through(column.reader and as_numbers(self.rows, column.reader, remedy))

    def peek(self, column: BoundColumn) -> Iterator[pa.Array]:
        return column.reader.peek(self.rows) if column.reader else iter(())

    def place_of(self, column: BoundColumn) -> str:
        return (
            f"the result {column.name!r}"
            if column.is_computed
            else f"{self.rows.name}, column {column.name!r}"
        )

    def _may_mean_results(self, pattern: str, inputs: Iterable[str]) -> bool:
        """Not where it matches the input, or `slot_*` would take in an earlier feature's `slot_1_sum`."""
        if not self.computed:
            return False
        return pattern in self.computed or not any(fnmatchcase(name, pattern) for name in inputs)

    def _input_paths(self, pattern: str) -> dict[str, tuple[str, ...]]:
        return paths_by_name(self.rows) if "." in pattern else {name: (name,) for name in self.rows.names}

    def _column(self, name: str, paths: dict[str, tuple[str, ...]], flag: str) -> BoundColumn:
        if name in self.computed:
            if name in paths:
                raise UsageError(
                    f"{flag} {name!r} is an input column and an earlier result. Rename the result."
                )
            return self.computed[name]
        view = ColumnReader.at(self.rows, paths[name])
        if name in self.rows.partition_names:  # a folder's name does not tell 7 from "7"
            view = replace(view, is_untyped=True)
        return BoundColumn(paths[name], view.type, view)
