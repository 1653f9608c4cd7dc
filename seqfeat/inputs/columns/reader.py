"""A stored column as what it is read for: ids, or numbers.

The parsers of text are imported only where text is met: Arrow's compute module is slow to load.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import as_texts, is_text, leaf_type, plain_array, plain_type, valid_mask
from seqfeat.data.ragged import map_entries
from seqfeat.data.schemas import ClashError
from seqfeat.data.whole_numbers import whole_numbers
from seqfeat.errors import RowError, in_column
from seqfeat.formats.text import samples
from seqfeat.inputs.columns import compound, nested, spark
from seqfeat.inputs.dataset import Dataset


class Cast(NamedTuple):
    """One conversion of a column, as data: a named function and its arguments, and never a closure.

    So casts can be compared and inspected, which tells a plan what lies between a file and a kernel.
    """

    function: Callable[..., pa.Array]
    arguments: tuple[Any, ...] = ()  # after the array
    is_of_entries: bool = True  # whether it converts what any lists hold, or else whole cells

    def apply(self, array: pa.Array) -> pa.Array:
        def convert(values: pa.Array) -> pa.Array:
            return self.function(values, *self.arguments)

        return map_entries(array, convert) if self.is_of_entries else convert(array)


class KeyKind(NamedTuple):
    """What ids are looked up among."""

    are_text: bool = False
    are_untyped: bool = False  # from a format that does not tell numbers from strings


@dataclass(frozen=True)
class ColumnReader:
    name: str
    stored: str  # the column to ask the rows for
    type: pa.DataType  # after the casts. Integers may come as int64 or as uint64
    casts: tuple[Cast, ...] = ()
    is_untyped: bool = False
    parses_lists: bool = False
    leading: tuple["ColumnReader", ...] = ()  # the parts of a compound key that come before this one

    @classmethod
    def whole(cls, rows: Dataset, name: str) -> Self:
        return cls(name, name, plain_type(rows.field(name).type), is_untyped=rows.is_untyped(name))

    @classmethod
    def at(cls, rows: Dataset, path: tuple[str, ...], in_every_part: bool = True) -> Self:
        """`path` leads through structs, and through lists of them."""
        if in_every_part:
            rows.require_in_every_part(path)
        view = replace(cls.whole(rows, path[0]), name=".".join(path))
        for name in path[1:]:
            type_ = plain_type(leaf_type(view.type).field(name).type)
            view = view.with_cast(type_, nested.child, name)
        return view

    def of(self, rows: pa.Table | pa.RecordBatch) -> pa.Array:
        array = plain_array(rows.column(self.stored))
        with in_column(self.name):
            for cast in self.casts:
                array = cast.apply(array)
            return (
                compound.join_keys([*(view.of(rows) for view in self.leading), array])
                if self.leading
                else array
            )

    @property
    def all_stored(self) -> list[str]:
        return [*(view.stored for view in self.leading), self.stored]

    def after(self, leading: Sequence["ColumnReader"]) -> Self:
        type_ = nested.with_leaf(self.type, pa.large_string())
        return replace(self, type=type_, leading=tuple(leading)) if leading else self

    def peek(self, rows: Dataset) -> Iterator[pa.Array]:
        """From the start, leaving it all to be read again."""
        for place, batch in rows.peek(self.stored):
            try:
                yield self.of(batch)
            except RowError as error:
                raise error.located(*place(error.row)) from error

    def sample(self, rows: Dataset, count: int = 100, least_bytes: int = 0) -> list[str]:
        """The first cells of a column of text that are not null."""
        for array in filter(lambda array: array.null_count < len(array), self.peek(rows)):
            cells = as_texts(array)
            if len(chosen := np.flatnonzero(valid_mask(array) & (np.diff(cells.offsets) >= least_bytes))):
                return list(map(cells.__getitem__, chosen[:count]))
        return []

    def with_cast(self, entry: pa.DataType, function: Callable[..., pa.Array], *arguments: Any) -> Self:
        """Add a cast that turns what the column holds, inside any lists, into the type `entry`."""
        casts = (*self.casts, Cast(function, arguments))
        return replace(self, type=nested.with_leaf(self.type, entry), casts=casts)

    def with_arrow_cast(self, entry: pa.DataType, safe: bool = True) -> Self:
        """Add Arrow's own cast to the type `entry`."""
        return self.with_cast(entry, pa.Array.cast, entry, safe)

    def with_lists(self, depth: int, parse: Callable[..., pa.Array], *arguments: Any) -> Self:
        """Add a cast that parses cells of text into lists of strings, `depth` lists deep."""
        type_ = pa.large_string()
        for _ in range(depth):
            type_ = pa.large_list(type_)
        casts = (*self.casts, Cast(parse, arguments, is_of_entries=False))
        return replace(self, type=type_, casts=casts, is_untyped=True, parses_lists=True)


def paths_by_name(rows: Dataset) -> dict[str, tuple[str, ...]]:
    """Columns and their struct fields. A column called `a.b` wins over the field `b` of `a`."""
    fields = (field for name in rows.names for field in _fields(rows, name))
    paths = {".".join(path): path for field in fields for path in nested.paths(field)}
    return paths | {name: (name,) for name in rows.names}


def _fields(rows: Dataset, name: str) -> list[pa.Field]:
    """A column whose parts clash stops only what reads it."""
    try:
        return [rows.field(name)]
    except ClashError:
        return list(rows.stored_fields(name).values())


def as_ids(
    rows: Dataset, view: ColumnReader, keys: KeyKind, remedy: str = "", may_be_lists: bool = True
) -> ColumnReader:
    """Converts what can be. Whether the result suits the keys is for the table to check."""
    if may_be_lists:
        is_marked = isinstance(rows.field(view.stored).type, pa.JsonType)
        view = as_lists(rows, view, needs_quotes=keys.are_text and not view.is_untyped and not is_marked)
    entry = leaf_type(view.type)
    if view.is_untyped and entry in (pa.float64(), pa.bool_()):
        # Only the text tells the key 1.10 from 1.1, and 1.23457E+11 from an exact id.
        view = replace(view, stored=rows.as_written(view.stored), type=pa.string())
        if not keys.are_text and entry == pa.float64():
            from seqfeat.formats.text.numerals import whole_without_commas

            view = view.with_cast(pa.string(), whole_without_commas)
    elif pa.types.is_floating(entry) or pa.types.is_decimal(entry):
        view = view.with_cast(pa.int64(), whole_numbers, remedy)
    entry = leaf_type(view.type)
    if is_text(entry) and view.is_untyped and not keys.are_text:
        from seqfeat.formats.text.numerals import to_integers

        return view.with_cast(pa.int64(), to_integers, remedy)
    if pa.types.is_integer(entry) and keys.are_text and (view.is_untyped or keys.are_untyped):
        return view.with_arrow_cast(pa.large_string())
    return view


def as_numbers(rows: Dataset, view: ColumnReader, remedy: str = "", is_vector: bool = False) -> ColumnReader:
    """With `is_vector`, a cell of text that holds several numbers is a list, whatever sets them apart."""
    if spark.is_vector(leaf_type(view.type)):
        return view.with_cast(pa.large_list(pa.float64()), spark.dense)
    view = as_lists(rows, view, is_vector=is_vector)
    if view.is_untyped and is_text(leaf_type(view.type)):
        from seqfeat.formats.text.numerals import to_floats

        commas = rows.has_decimal_commas or (None if rows.options.has_single_values else False)
        return view.with_cast(pa.float64(), to_floats, remedy, commas)
    return view


def as_lists(
    rows: Dataset, view: ColumnReader, needs_quotes: bool = False, is_vector: bool = False
) -> ColumnReader:
    """Where its cells are text that holds lists. With `needs_quotes`, `[CLS]` is none, and `['a']` is."""
    if not is_text(view.type) or (rows.options.has_single_values and not is_vector):
        return view
    separator = None if is_vector else rows.list_separator(view.stored)
    sample = view.sample(rows)
    if sample and set(samples.written(sample)) <= {"[]"}:  # which tells no depth
        sample = view.sample(rows, least_bytes=len("[[1]]")) or sample
    if needs_quotes and not separator and not any(cell.startswith(("['", '["')) for cell in sample):
        return view
    if depth := samples.bracket_depth(sample):
        from seqfeat.formats.text.lists import in_brackets

        return view.with_lists(depth, in_brackets, depth, separator)
    if separator := samples.vector_separator(sample) if is_vector else separator:
        from seqfeat.formats.text.lists import separated

        return view.with_lists(1, separated, separator)
    return view
