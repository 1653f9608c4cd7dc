"""This module lays out an output's columns: it chooses those that are kept, and adds the results."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from seqfeat.data.arrays import is_list, is_text
from seqfeat.data.layout import Concatenation, Layout, ResultColumn
from seqfeat.data.names import match_all
from seqfeat.errors import UsageError
from seqfeat.inputs.dataset import Dataset
from seqfeat.ops.feature import Feature, Result


class Rows(NamedTuple):
    """These are the rows of one output, and the features that decide which of their columns it keeps."""

    dataset: Dataset
    features: Sequence[Feature]
    is_input: bool = False  # whether the features read their columns from these rows
    in_paths: Sequence[str] = ()  # the columns that stay in the names of the output's folders

    def kept(
        self, keep: Sequence[str] | None, drop: Sequence[str], other_names: Sequence[str] = ()
    ) -> list[str]:
        """Return the columns that go to the output unchanged: by default, all but the lists that are read.

        `other_names` are the columns of another output that --keep and --drop apply to.
        """
        names, owner = self.dataset.names, "the input" if self.is_input else self.dataset.name
        known = list(dict.fromkeys([*names, *other_names]))
        left_out = {*match_all(drop, known, "--drop", owner), *self.in_paths}
        if keep is not None:
            chosen = match_all(keep, known, "--keep", owner)
            keys = [key for each in self.features for key in each.keys if key not in chosen]
            left_out.update(set(other_names).difference(names))
            return [name for name in dict.fromkeys([*keys, *chosen]) if name not in left_out]
        left_out.update(name for feature in self.features for name in feature.vectors)
        if self.is_input:
            reads = [column for feature in self.features for column in feature.reads]
            consumed = {column.path for column in reads if is_list(column.type) and not column.is_computed}
            read = {path[0] for path in consumed}
            left_out.update(name for name in read if _is_consumed(self.dataset.field(name), (), consumed))
        return [name for name in names if name not in left_out]

    def laid_out(
        self, kept: Sequence[str], results: Sequence[Result], concat: str | None
    ) -> tuple[list[str], Layout]:
        """Return the columns to read for those that are `kept`, and the output's layout."""
        stored = list(map(self._as_stored, kept))
        fields = map(pa.Field.with_name, map(self.dataset.field, stored), kept)
        layout = Layout(tuple(fields), _concatenated([each.column for each in results], concat))
        for name, count in Counter([*layout.schema.names, *self.in_paths]).items():
            if count > 1:
                remedy = "Rename the result with --name, or leave the other out with --drop."
                raise UsageError(f"the output would have {count} columns named {name!r}. {remedy}")
        return stored, layout

    def _as_stored(self, name: str) -> str:
        """Return the column to read for a kept one. Keys such as 1.10 are kept as the text they were."""
        if not self.dataset.is_untyped(name) or self.dataset.field(name).type not in (
            pa.float64(),
            pa.bool_(),
        ):
            return name
        is_text_key = any(
            (name in each.keys and each.has_text_key)
            or any(column.name == name and is_text(column.type) for column in each.reads)
            for each in self.features
        )
        return self.dataset.as_written(name) if is_text_key else name


def _concatenated(results: Sequence[ResultColumn], name: str | None) -> tuple[ResultColumn, ...]:
    """Return the results with those that are dense numbers as one column, if --concat gives its `name`."""
    if name is None:
        return tuple(results)
    dense = [each for each in results if each.is_dense]
    if not dense:
        raise UsageError(
            "--concat joins dense results, and there is none. In embed and history, use --last N --pad."
        )
    return Concatenation.of(name, dense), *(each for each in results if not each.is_dense)


def _is_consumed(field: pa.Field, parent: tuple[str, ...], consumed: set[tuple[str, ...]]) -> bool:
    """Return whether a field is a list that is read, or a struct that holds only such lists."""
    path = (*parent, field.name)
    if pa.types.is_struct(field.type) and path not in consumed:
        return all(_is_consumed(child, path, consumed) for child in field.type)
    return any(each[: len(path)] == path for each in consumed)
