"""A `Scope` finds the columns that a feature's options name."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

import pyarrow as pa

from seqfeat.data.names import NoColumnError, in_own_case, match, only
from seqfeat.errors import UsageError
from seqfeat.formats.text.options import LABEL
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_numbers, paths_by_name
from seqfeat.inputs.dataset import Dataset


class Scope:
    """A scope has a dataset's columns, their struct fields, and the results of earlier features."""

    def __init__(self, dataset: Dataset, called: str = "the input") -> None:
        self.dataset, self._called = dataset, called
        self.computed: dict[str, BoundColumn] = {}

    def find(self, patterns: Sequence[str], flag: str) -> list[BoundColumn]:
        """Return the columns in the order named. A glob adds those not yet chosen, in schema order."""
        chosen: list[BoundColumn] = []
        for pattern in patterns:
            paths = self._input_paths(pattern)
            names = {**paths, **self.computed} if self._may_mean_results(pattern, paths) else paths
            taken = set() if pattern in names else {column.name for column in chosen}
            if self.dataset.options.label_slot is not None and in_own_case(pattern, names) != LABEL:
                names.pop(LABEL, None)  # A glob would leak it into the features.
            with self.dataset.with_header_hint():
                found = match(pattern, names, flag, self._called)
            chosen += [self._column(name, paths, flag) for name in found if name not in taken]
        return chosen

    def find_one(self, pattern: str, flag: str, own_flag: str | None = None) -> BoundColumn:
        """Return the only column that matches. If none does, the error suggests `own_flag`."""
        try:
            return only(self.find([pattern], flag), pattern, flag)
        except NoColumnError as error:
            if own_flag not in (None, flag):
                error.add(f"If they name it differently, pass {own_flag}.")
            raise

    def as_ids(self, column: BoundColumn, keys: KeyKind, remedy: str) -> BoundColumn:
        return column.with_reader(column.reader and as_ids(self.dataset, column.reader, keys, remedy))

    def as_numbers(self, column: BoundColumn, remedy: str = "") -> BoundColumn:
        return column.with_reader(column.reader and as_numbers(self.dataset, column.reader, remedy))

    def peek(self, column: BoundColumn) -> Iterator[pa.Array]:
        return column.reader.peek(self.dataset) if column.reader else iter(())

    def place_of(self, column: BoundColumn) -> str:
        """Name a column for a message."""
        owner = "the result" if column.is_computed else f"{self.dataset.name}, column"
        return f"{owner} {column.name!r}"

    def _may_mean_results(self, pattern: str, inputs: Iterable[str]) -> bool:
        """Return False for a glob that matches the input, or `slot_*` would take in `slot_1_sum` too."""
        if not self.computed:
            return False
        return pattern in self.computed or not any(fnmatchcase(name, pattern) for name in inputs)

    def _input_paths(self, pattern: str) -> dict[str, tuple[str, ...]]:
        dataset = self.dataset
        return paths_by_name(dataset) if "." in pattern else {name: (name,) for name in dataset.names}

    def _column(self, name: str, paths: dict[str, tuple[str, ...]], flag: str) -> BoundColumn:
        """Bind one name, which must not be both an input column and a result."""
        if name in self.computed:
            if name in paths:
                raise UsageError(
                    f"{flag} {name!r} is an input column and an earlier result. Rename the result."
                )
            return self.computed[name]
        reader = ColumnReader.at(self.dataset, paths[name]).with_bytes_as_text()
        if name in self.dataset.partition_names:  # a folder's name does not tell 7 from "7"
            reader = replace(reader, is_untyped=True)
        return BoundColumn(paths[name], reader.type, reader)
