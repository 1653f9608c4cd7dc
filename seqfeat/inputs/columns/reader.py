"""This module plans the casts that turn a stored column into ids or numbers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import as_texts, is_list, is_text, leaf_type, plain_array, plain_type, valid_mask
from seqfeat.data.ragged import Ragged, first_length, map_entries
from seqfeat.data.schemas import ClashError
from seqfeat.data.whole_numbers import whole_numbers
from seqfeat.errors import DataError, RowError, in_column
from seqfeat.formats.registry import JSON_LINES
from seqfeat.formats.text import samples
from seqfeat.frozen import Frozen
from seqfeat.inputs.columns import binary, compound, spark
from seqfeat.inputs.dataset import Dataset


class Cast(NamedTuple):
    """A cast is one conversion of a column. It holds no closure, so a plan can compare and inspect it."""

    function: Callable[..., pa.Array]
    arguments: tuple[Any, ...] = ()  # after the array
    is_of_entries: bool = True  # whether it converts what any lists hold, or else whole cells

    def apply(self, array: pa.Array) -> pa.Array:
        def convert(values: pa.Array) -> pa.Array:
            return self.function(values, *self.arguments)

        return map_entries(array, convert) if self.is_of_entries else convert(array)


class KeyKind(NamedTuple):
    """A `KeyKind` describes the keys among which ids are looked up."""

    are_text: bool = False
    are_untyped: bool = False  # from a format that does not tell numbers from strings


class ColumnReader(Frozen):
    """A reader takes a stored column from a batch and applies its casts."""

    name: str
    stored: str  # the column to read from the dataset
    type: pa.DataType  # after the casts. Integers may come as int64 or as uint64
    casts: tuple[Cast, ...] = ()
    is_untyped: bool = False
    parses_lists: bool = False
    quotes_integers: bool = False  # as exporters of JSON do, so that JavaScript does not round them
    leading: tuple["ColumnReader", ...] = ()  # the columns of a compound key that come before this one

    @classmethod
    def whole(cls, dataset: Dataset, name: str) -> Self:
        """Return a reader of a top-level column, with no casts."""
        type_, is_json = plain_type(dataset.field(name).type), dataset.formats == [JSON_LINES.name]
        return cls(name, name, type_, is_untyped=dataset.is_untyped(name), quotes_integers=is_json)

    @classmethod
    def at(cls, dataset: Dataset, path: tuple[str, ...], in_every_part: bool = True) -> Self:
        """Return a reader of the field at `path`, which leads through structs and through lists of them."""
        if in_every_part:
            dataset.require_in_every_part(path)
        reader = replace(cls.whole(dataset, path[0]), name=".".join(path))
        for name in path[1:]:
            type_ = plain_type(leaf_type(reader.type).field(name).type)
            reader = reader.with_cast(type_, struct_field, name)
        return reader

    def read(self, batch: pa.Table | pa.RecordBatch) -> pa.Array:
        """Return the column from a batch, with the casts applied."""
        array = plain_array(batch.column(self.stored))
        with in_column(self.name):
            for cast in self.casts:
                array = cast.apply(array)
            if self.leading:
                return compound.join_keys([*(each.read(batch) for each in self.leading), array])
        return array

    @property
    def all_stored(self) -> list[str]:
        return [*(reader.stored for reader in self.leading), self.stored]

    def label(self, dataset: Dataset) -> str:
        return f"{dataset.name}, column {self.name!r}"

    def after(self, leading: Sequence["ColumnReader"]) -> Self:
        """Return a reader of the compound key that has the columns `leading` and then this one."""
        type_ = _with_leaf(self.type, pa.large_string())
        return replace(self, type=type_, leading=tuple(leading)) if leading else self

    def peek(self, dataset: Dataset) -> Iterator[pa.Array]:
        """Yield the column's arrays from the start, without consuming a pipe."""
        for place, batch in dataset.peek(self.stored):
            try:
                yield self.read(batch)
            except RowError as error:
                raise error.located(*place(error.row)) from error

    def sample(self, dataset: Dataset, min_bytes: int = 0) -> list[str]:
        """Return up to 100 of the first cells of a column of text that are not null."""
        for array in filter(lambda array: array.null_count < len(array), self.peek(dataset)):
            cells = as_texts(array)
            if len(chosen := np.flatnonzero(valid_mask(array) & (np.diff(cells.offsets) >= min_bytes))):
                return list(map(cells.__getitem__, chosen[:100]))
        return []

    def shape(self, dataset: Dataset, width_if_empty: int | None) -> tuple[int, ...]:
        """Return the shape of the column's tensors. `width_if_empty` is used if the dataset has no rows."""
        type_ = self.type
        shape: list[int] = []
        while is_list(type_):
            if (size := getattr(type_, "list_size", None)) is None:
                size = self._first_length(dataset, len(shape)) or (not dataset.count() and width_if_empty)
                if not size:
                    raise DataError(f"{self.label(dataset)}: it holds no vector, so its width is unknown.")
            shape.append(size)
            type_ = plain_type(type_.value_type)
        return tuple(shape)

    def _first_length(self, dataset: Dataset, depth: int) -> int:
        """Return the length of the first list at `depth` that is not empty, or 0."""
        for lists in self.peek(dataset):
            for _ in range(depth):
                lists = Ragged.of_lists(lists).entries
            if length := first_length(lists):
                return length
        return 0

    def with_cast(self, entry: pa.DataType, function: Callable[..., pa.Array], *arguments: Any) -> Self:
        """Add a cast that turns what the column holds, inside any lists, into the type `entry`."""
        casts = (*self.casts, Cast(function, arguments))
        return replace(self, type=_with_leaf(self.type, entry), casts=casts)

    def with_arrow_cast(self, entry: pa.DataType, safe: bool = True) -> Self:
        """Add Arrow's own cast to the type `entry`."""
        return self.with_cast(entry, pa.Array.cast, entry, safe)

    def with_bytes_as_text(self) -> Self:
        """Add a cast that makes text of a column of bytes or UUIDs. Any other column stays as it is."""
        return (
            self.with_cast(pa.large_string(), binary.to_text)
            if leaf_type(self.type) in binary.BYTES
            else self
        )

    def with_lists(self, depth: int, parse: Callable[..., pa.Array], *arguments: Any) -> Self:
        """Add a cast that parses cells of text into lists of strings, `depth` lists deep."""
        type_ = pa.large_string()
        for _ in range(depth):
            type_ = pa.large_list(type_)
        casts = (*self.casts, Cast(parse, arguments, is_of_entries=False))
        return replace(self, type=type_, casts=casts, is_untyped=True, parses_lists=True)


def paths_by_name(dataset: Dataset) -> dict[str, tuple[str, ...]]:
    """Return the path of each column and struct field by its dotted name. Columns win over fields."""
    fields = []
    for name in dataset.names:
        try:
            fields.append(dataset.field(name))
        except ClashError:  # which should stop only a job that reads this column
            fields += dataset.stored_fields(name).values()
    paths = {".".join(path): path for field in fields for path in _paths(field)}
    return paths | {name: (name,) for name in dataset.names}


def _paths(field: pa.Field) -> Iterator[tuple[str, ...]]:
    yield (field.name,)
    if pa.types.is_struct(type_ := leaf_type(field.type)):
        yield from ((field.name, *path) for each in type_ for path in _paths(each))


def struct_field(structs: pa.Array, name: str) -> pa.Array:
    """Return one field of structs. It is null where its struct is, which `StructArray.field` would miss."""
    return plain_array(structs.flatten()[structs.type.get_field_index(name)])


def _with_leaf(type_: pa.DataType, leaf: pa.DataType) -> pa.DataType:
    return pa.large_list(_with_leaf(type_.value_type, leaf)) if is_list(type_) else leaf


def as_ids(
    dataset: Dataset, reader: ColumnReader, keys: KeyKind, remedy: str = "", may_be_lists: bool = True
) -> ColumnReader:
    """Add the casts that make a column ids for `keys`. The table checks whether the result suits them."""
    reader = reader.with_bytes_as_text()
    if may_be_lists:
        is_marked = isinstance(dataset.field(reader.stored).type, pa.JsonType)
        needs_quotes = keys.are_text and not reader.is_untyped and not is_marked
        reader = as_lists(dataset, reader, needs_quotes)
    entry = leaf_type(reader.type)
    if reader.is_untyped and entry in (pa.float64(), pa.bool_()):
        # Only the text tells the key 1.10 from 1.1, and 1.23457E+11 from an exact id.
        reader = replace(reader, stored=dataset.as_written(reader.stored))
        reader = replace(reader, type=_with_leaf(reader.type, pa.string()))
        if not keys.are_text and entry == pa.float64():
            # The parsers of text are imported late, because Arrow's compute module is slow to load.
            from seqfeat.formats.text.numerals import drop_zero_decimals

            reader = reader.with_cast(pa.string(), drop_zero_decimals)
    elif pa.types.is_floating(entry) or pa.types.is_decimal(entry):
        reader = reader.with_cast(pa.int64(), whole_numbers, remedy)
    entry = leaf_type(reader.type)
    if is_text(entry) and (reader.is_untyped or reader.quotes_integers) and not keys.are_text:
        from seqfeat.formats.text.numerals import to_integers

        return reader.with_cast(pa.int64(), to_integers, remedy)
    if pa.types.is_integer(entry) and keys.are_text and (reader.is_untyped or keys.are_untyped):
        return reader.with_arrow_cast(pa.large_string())
    return reader


def as_numbers(
    dataset: Dataset, reader: ColumnReader, remedy: str = "", is_vector: bool = False
) -> ColumnReader:
    """Add the casts that make a column numbers. With `is_vector`, the separator in text is guessed."""
    if spark.is_vector(leaf_type(reader.type)):
        return reader.with_cast(pa.large_list(pa.float64()), spark.dense)
    reader = as_lists(dataset, reader, is_vector=is_vector)
    if reader.is_untyped and is_text(leaf_type(reader.type)):
        from seqfeat.formats.text.numerals import to_floats

        commas = dataset.has_decimal_commas or (None if dataset.options.has_single_values else False)
        return reader.with_cast(pa.float64(), to_floats, remedy, commas)
    return reader


def as_lists(
    dataset: Dataset, reader: ColumnReader, needs_quotes: bool = False, is_vector: bool = False
) -> ColumnReader:
    """Add a cast that parses any lists in text. With `needs_quotes`, `['a']` is a list and `[CLS]` is not."""
    if not is_text(reader.type) or (dataset.options.has_single_values and not is_vector):
        return reader
    separator = None if is_vector else dataset.list_separator(reader.stored)
    sample = reader.sample(dataset)
    if sample and set(samples.present_cells(sample)) <= {"[]"}:  # which does not tell the depth
        sample = reader.sample(dataset, min_bytes=len("[[1]]")) or sample
    if needs_quotes and not separator and not any(map(samples.starts_quoted_list, sample)):
        return reader
    if depth := samples.bracket_depth(sample):
        from seqfeat.formats.text.lists import parse_bracketed

        return reader.with_lists(depth, parse_bracketed, depth, separator)
    if separator := samples.vector_separator(sample) if is_vector else separator:
        from seqfeat.formats.text.lists import parse_separated

        return reader.with_lists(1, parse_separated, separator)
    return reader
