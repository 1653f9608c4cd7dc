"""This module describes the output's columns, and what every output format provides."""

import functools
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, BinaryIO, Protocol, Self

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, allocate, as_numpy, leaf_type, numpy_type, to_arrow, type_label
from seqfeat.data.ragged import Ragged, Values, numbers_of
from seqfeat.data.schemas import common_field, stored_type
from seqfeat.data.table import Categories
from seqfeat.errors import DataError, RowError
from seqfeat.frozen import Frozen

# The types that seqfeat writes to Parquet pages itself.
PLAIN_NUMBERS = (pa.int32(), pa.int64(), pa.uint32(), pa.uint64(), pa.float16(), pa.float32(), pa.float64())
_USUAL_BYTES = 32  # of a value whose type does not say


class ResultColumn(Frozen):
    """This is the name and the type of one column of results."""

    name: str
    dtype: str
    width: int | None = None  # None for plain numbers
    is_list: bool = False  # whether a row holds any number of those vectors or numbers
    categories: Categories | None = None  # that the places of a vector stand for

    @property
    def is_dense(self) -> bool:
        """Return whether the results are one matrix of numbers, with a row for each row."""
        return not (self.is_list or isinstance(self, ArrowColumn))

    @property
    def values_per_row(self) -> int:
        return self.width or 1

    @property
    def value_bytes(self) -> int:
        return np.dtype(self.dtype).itemsize

    @property
    def row_bytes(self) -> int:
        """Return the bytes of each row or, in a column of lists, of each entry."""
        return self.values_per_row * self.value_bytes

    @property
    def field(self) -> pa.Field:
        """Return the column's Arrow field, in which nothing may be null."""
        type_ = pa.from_numpy_dtype(np.dtype(self.dtype))
        if self.width is not None:
            type_ = pa.list_(pa.field("element", type_, nullable=False), self.width)
        if self.is_list:
            type_ = pa.list_(pa.field("element", type_, nullable=False))
        metadata = self.categories and {"categories": json.dumps(self.categories, ensure_ascii=False)}
        return pa.field(self.name, type_, nullable=False, metadata=metadata)

    def converted(self, values: Values) -> Values:
        """Return results on the host in the column's type, which may be wider than they were computed in."""
        if (numbers := numbers_of(values)).dtype == self.dtype:
            return values
        wide = numbers.astype(self.dtype)
        return replace(values, entries=wide) if isinstance(values, Ragged) else wide

    def to_arrow(self, values: Values) -> pa.Array:
        """View results on the host as an Arrow array."""
        type_ = self.field.type
        array = to_arrow(np.ascontiguousarray(numbers_of(values)))
        if self.width is not None:
            array = pa.FixedSizeListArray.from_arrays(array, type=type_.value_type if self.is_list else type_)
        if not isinstance(values, Ragged):
            return array
        if len(array) >= 2**31:
            raise RowError(int(values.lengths.argmax()), f"{self.name!r} is too long for an Arrow list.")
        return pa.ListArray.from_arrays(to_arrow(values.offsets.astype(np.int32)), array, type=type_)

    def from_arrow(self, array: pa.Array) -> Values:
        """Undo `to_arrow`."""
        lists = Ragged.of_lists(array) if self.is_list else None
        vectors = array if lists is None else lists.entries
        numbers = as_numpy(vectors if self.width is None else vectors.flatten())
        matrix: Array = numbers.reshape(len(vectors), self.values_per_row)
        if lists is None:
            return matrix
        return Ragged(lists.offsets, matrix)


class ArrowColumn(ResultColumn):
    """These results are lists of entries of any type. Their values are an Arrow array, on the host."""

    entry: pa.DataType = None

    @classmethod
    def of(cls, name: str, entry: pa.DataType, places: int | None) -> Self:
        """Describe lists that have `places` entries and no nulls, or else any number and perhaps nulls."""
        dtype = numpy_type(entry).name if entry in PLAIN_NUMBERS else type_label(entry)
        return cls(name, dtype, places, not places, entry=entry)

    @property
    def value_bytes(self) -> int:
        leaf = leaf_type(self.entry)
        size = (
            max(1, leaf.bit_width // 8) if pa.types.is_primitive(leaf) and leaf != pa.null() else _USUAL_BYTES
        )
        return int(size * (1 if self.is_list else getattr(self.entry, "list_size", 1)))

    @property
    def field(self) -> pa.Field:
        element = pa.field("element", self.entry, nullable=self.is_list)
        return pa.field(self.name, pa.list_(element, self.width or -1), nullable=False)

    def converted(self, values: Values) -> Values:
        return values

    def to_arrow(self, values: Values) -> pa.Array:
        return values

    def from_arrow(self, array: pa.Array) -> Any:
        return array


class Concatenation(ResultColumn):
    """This column has several dense results side by side, in the widest of their float types, if any."""

    parts: tuple[ResultColumn, ...] = ()

    @classmethod
    def of(cls, name: str, parts: Sequence[ResultColumn]) -> Self:
        types = [np.dtype(column.dtype) for column in parts]
        dtype = np.result_type(*([each for each in types if each.kind == "f"] or types))
        return cls(name, dtype.name, sum(column.values_per_row for column in parts), parts=tuple(parts))

    def joined(self, results: Sequence[Values]) -> Array:
        """Return the parts' values, which are on the host, as one matrix."""
        blocks = [
            numbers_of(values).reshape(len(values), column.values_per_row)
            for column, values in zip(self.parts, results, strict=True)
        ]
        for column, block in zip(self.parts, blocks, strict=True):
            if block.dtype.kind in "iu" and "float" in self.dtype and block.size:
                self._refuse_rounding(column.name, block)
        return np.concatenate(blocks, axis=1, out=allocate((len(blocks[0]), self.values_per_row), self.dtype))

    def _refuse_rounding(self, name: str, integers: Array) -> None:
        """Raise if the column's float type cannot hold all of `integers` exactly."""
        for place in (integers.argmax(), integers.argmin()):
            if abs(value := int(integers.flat[place])) > 2 ** (np.finfo(self.dtype).nmant + 1):
                cause = f"{name!r} is {value}, which {self.dtype} may round."
                cause += " Use a wider --dtype, or write the integers to a file of their own."
                raise RowError(int(place) // integers.shape[1], cause)


class Layout(Frozen):
    """A layout lists the output's columns: those kept from the input, and then the results."""

    kept: tuple[pa.Field, ...]
    results: tuple[ResultColumn, ...]

    @functools.cached_property
    def schema(self) -> pa.Schema:
        """Return the schema without the input's metadata, in which pandas describes columns that are gone."""
        return pa.schema([*self.kept, *(column.field for column in self.results)])

    @functools.cached_property
    def kept_names(self) -> list[str]:
        return [field.name for field in self.kept]

    @functools.cached_property
    def computed(self) -> list[ResultColumn]:
        """Return the results as features compute them, before any are concatenated."""
        return [
            part
            for each in self.results
            for part in (each.parts if isinstance(each, Concatenation) else [each])
        ]

    def assembled(self, computed: Mapping[Hashable, Values]) -> list[Values]:
        """Return the values of each of `results`, from those on the host that were computed."""
        return [
            each.joined([computed[part.name] for part in each.parts])
            if isinstance(each, Concatenation)
            else each.converted(computed[each.name])
            for each in self.results
        ]

    def widened_to(self, schema: pa.Schema) -> "Layout":
        """Return the layout with a column's type in `schema` wherever that holds all that its own does."""
        theirs = {field.name: field for field in schema}

        def kept(own: pa.Field) -> pa.Field:
            other = theirs.get(own.name, own)
            common = common_field(own, other) or own
            is_wider = stored_type(own.type) != stored_type(common.type) == stored_type(other.type)
            return other.with_nullable(common.nullable) if is_wider else own

        def result(own: ResultColumn) -> ResultColumn:
            wide = replace(own, dtype={"float32": "float64", "int32": "int64"}.get(own.dtype, own.dtype))
            if isinstance(own, ArrowColumn):
                return own
            return wide if theirs.get(own.name, own.field).type == wide.field.type else own

        return Layout(tuple(map(kept, self.kept)), tuple(map(result, self.results)))

    def table(self, kept: pa.Table, results: Sequence[Values]) -> pa.Table:
        arrays = [column.to_arrow(values) for column, values in zip(self.results, results, strict=True)]
        return pa.Table.from_arrays([*kept.columns, *arrays], schema=self.schema)


class Writer(Protocol):
    """A writer puts encoded chunks into one file."""

    def append(self, encoded: Any) -> None:
        """Write what `encode` returned. Calls come in row order, and may keep none of its buffers."""

    def reserve(self, encoded: Any) -> Callable[[], None] | None:
        """Make room in place of `append`, and return what fills it. If that cannot be done, return None.

        Any thread may fill the room while later chunks are appended, and must have done so before `finish`.
        """
        return None

    def finish(self) -> None: ...


class Encoder(Protocol):
    """An encoder turns chunks into one output format."""

    def encode(self, kept: pa.Table, results: Sequence[Values]) -> Any:
        """Do all the work that one chunk allows, on any thread and in any order."""

    def writer(self, file: BinaryIO) -> Writer: ...


def conform(kept: pa.Table, schema: pa.Schema) -> pa.Table:
    """Cast the kept columns to the output's types, and raise if a value would change."""
    try:
        return kept if kept.schema.equals(schema) else kept.cast(schema)
    except pa.ArrowInvalid as error:
        cause = f"a kept column does not fit the type that it has in the rest of the output ({error})."
        raise DataError(f"{cause} Leave it out with --drop, or write to another folder.") from error
