"""These records say which columns a feature reads, and in what form a back end must decode them."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Offsets, first_true, is_list, plain_array, valid_mask, wide_integers
from seqfeat.data.batch import Batch
from seqfeat.data.ragged import Ragged, as_float_array, as_id_array, flattened, leaf_count, wrong_width
from seqfeat.data.span import Encoded
from seqfeat.errors import RowError, in_column
from seqfeat.frozen import Frozen
from seqfeat.inputs.columns.reader import ColumnReader

_MIN_BYTES_PER_ENTRY = 2  # of a list in text


class SizeEstimate(NamedTuple):
    """A column of lists holds about `growth` values for each one of `column`, up to `per_row` in a row."""

    column: "BoundColumn"
    growth: float = 1
    per_row: float = float("inf")
    # Where the column's own values say too little: what to count in their place, in some fetched rows that
    # start at a position.
    measure: Callable[[Encoded, int], int] | None = None

    def values(self, input_values: int, rows: int) -> float:
        grown = input_values * self.growth
        return min(grown, rows * self.per_row) if rows else grown


class BoundColumn(Frozen):
    """A bound column is a column of the input, a field of one of its structs, or an earlier result."""

    path: tuple[str, ...]
    type: pa.DataType = field(hash=False)
    reader: ColumnReader | None = field(default=None, hash=False)  # None for an earlier result
    size_estimate: SizeEstimate | None = field(default=None, hash=False)  # for a result that holds lists

    @property
    def is_computed(self) -> bool:
        return self.reader is None

    @property
    def stored(self) -> str:
        """Return the name of the input's column that this one comes from."""
        return self.reader.stored if self.reader else self.name

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def size(self) -> SizeEstimate | None:
        """Return what the column's size follows from, or None for a result of one size in every row."""
        return self.size_estimate if self.is_computed else SizeEstimate(self)

    def with_reader(self, reader: ColumnReader | None) -> "BoundColumn":
        return replace(self, type=reader.type, reader=reader) if reader else self

    def after(self, leading: Sequence[ColumnReader]) -> "BoundColumn":
        """Make this column the last part of a compound key."""
        return self.with_reader(self.reader and self.reader.after(leading))

    def count_values(self, encoded: Encoded) -> int:
        """Estimate how many values the column holds in some fetched rows, without decoding any."""
        if self.stored in encoded.pages:
            return encoded.pages[self.stored].values
        if self.stored not in encoded.arrow.schema.names:  # a later edit adds it
            return encoded.rows
        stored = plain_array(encoded.arrow.column(self.stored))
        is_text = self.reader and self.reader.parses_lists
        return int(stored.nbytes) // _MIN_BYTES_PER_ENTRY if is_text else leaf_count(stored)


class SequenceColumn(Frozen):
    """This declares a column that a feature wants decoded as a `Ragged`, and in what form.

    Ids become 64-bit integers or strings. Numbers and vectors become a matrix of floats, a row for each.
    The kind "own" stays Arrow.
    """

    column: BoundColumn
    kind: Literal["ids", "numbers", "vectors", "own"]
    is_list: bool  # or else each row is a sequence of one entry
    width: int | None = None  # of the vectors, or of those that the ids stand for
    is_float64: bool = False
    cut_by: str | None = None  # if lists of numbers are cut into vectors, what messages call the width
    on_host: bool = False  # whether the feature needs it on the host, whatever the device

    @classmethod
    def of(cls, column: BoundColumn, kind: Literal["ids", "numbers", "own"], on_host: bool = False) -> Self:
        return cls(column, kind, is_list(column.type), on_host=on_host)

    @property
    def name(self) -> str:
        return self.column.name

    @property
    def is_as_stored(self) -> bool:
        """Return whether the device gets the stored values with no cast, so that a GPU may decode them."""
        reader = self.column.reader
        return bool(reader and not (reader.casts or reader.leading or self.on_host))

    def decode(self, arrow: pa.Table | pa.RecordBatch) -> Ragged[Any]:
        """Decode a stored column from Arrow, on the host."""
        assert self.column.reader
        with in_column(self.name):
            return self.from_arrow(self.column.reader.read(arrow))

    def from_arrow(self, array: pa.Array) -> Ragged[Any]:
        """Decode the column's values, as they were read or as an earlier feature gave them."""
        with in_column(self.name):
            ragged = Ragged.of_lists(array) if self.is_list else Ragged.of_singles(array)
            if self.kind == "own":
                return ragged
            if self.cut_by:
                offsets = self._cut(ragged)
                ragged = Ragged(offsets, pa.FixedSizeListArray.from_arrays(ragged.entries, self.width))
            valid = valid_mask(ragged.entries) if ragged.entries.null_count else None
            if self.kind == "ids":
                return Ragged(ragged.offsets, as_id_array(ragged.entries), valid)
            if self.kind == "numbers":
                return Ragged(ragged.offsets, as_float_array(ragged.entries).reshape(-1, 1), valid)
            if valid is None:
                return Ragged(ragged.offsets, self._matrix(ragged))
            some = self._matrix(ragged.where(valid))
            vectors = np.zeros((len(valid), some.shape[1]), some.dtype)
            vectors[valid] = some
            return Ragged(ragged.offsets, vectors, valid)

    def read(self, batch: Batch) -> Ragged[Any]:
        """Return this column of a batch: as it was decoded, or an earlier result in the same form."""
        if isinstance(decoded := batch.columns.get(self), Ragged):
            return decoded
        values = batch.columns[self.name if self.column.is_computed else self]
        if not isinstance(values, Ragged):
            step, entries = (values.shape[1], values.reshape(-1)) if self.is_list else (1, values)
            values = Ragged(np.arange(len(values) + 1, like=entries) * step, entries)
        offsets, entries, width = values.offsets, values.entries, self.width or 1
        if self.kind == "ids":
            return Ragged(offsets, wide_integers(entries.reshape(-1)))
        with in_column(self.name):
            if self.cut_by:
                offsets = self._cut(values)
            elif self.kind == "vectors" and len(entries) and entries.shape[1] != width:
                raise wrong_width(values.row_of(0), entries.shape[1], width)
        floats = entries if entries.dtype.kind == "f" else entries.astype(np.float64)
        return Ragged(offsets, floats.reshape(entries.size // width, width))

    def _cut(self, numbers: Ragged[Any]) -> Offsets:
        """Return the offsets of rows of numbers, counted in vectors."""
        assert self.width
        if (row := first_true(numbers.lengths % self.width != 0)) is not None:
            length = int(numbers.lengths[row])
            raise RowError(row, f"{length} numbers do not divide into vectors of {self.cut_by} {self.width}.")
        return numbers.offsets // self.width

    def _matrix(self, vectors: Ragged[pa.Array]) -> Array:
        """Return all the rows' vectors, of which none may be null, as one matrix."""
        assert self.width
        if pa.types.is_null(vectors.entries.type):
            return np.empty((0, self.width), np.float32)
        with vectors.map_errors_to_rows():
            return as_float_array(flattened(vectors.entries, (self.width,))).reshape(-1, self.width)
