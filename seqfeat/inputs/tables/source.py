"""This module presents a file of arrays, or any dataset, as the columns from which a table is chosen."""

import math
from collections.abc import Callable, Container, Sequence
from enum import Flag, auto
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from seqfeat.data import arrays
from seqfeat.data.arrays import Array, Texts
from seqfeat.data.names import PANDAS_INDEX
from seqfeat.data.table import Categories
from seqfeat.data.whole_numbers import whole_numbers
from seqfeat.errors import RowError, in_column
from seqfeat.formats.registry import NamedArrays
from seqfeat.formats.text import samples
from seqfeat.inputs.columns import binary, spark
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_numbers
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.load import IdColumn, NumberColumn, RowReader, filled, load_columns, stored_names
from seqfeat.storage.files import File
from seqfeat.storage.limits import check_width

_IF_NULL = "a table's keys and vectors may not be null."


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
    CAN_BE_KEYS = KEYS | FLOATS | DECIMALS | BYTES | CELLS | ROW_NUMBERS


class Stored(NamedTuple):
    """This record describes one column or tensor of a file."""

    kind: Kind
    type: str
    rows: int = 0


class Vectors(NamedTuple):
    """This record says where a table's vectors come from. They may be several matrices, side by side."""

    name: str | None
    columns: list[str]  # of the file, that they are made from
    length: int
    blanks: list[Array]  # have each matrix's type and shape, and no rows
    read: Callable[[str | None], tuple[Array | Texts | None, list[Array]]]  # the given key, and the matrices
    is_mapped: bool = False
    categories: Categories | None = None
    by_rows: RowReader[list[Array]] | None = None  # reads the matrices for some rows of the file's dataset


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

    def by_rows(self, vectors: Sequence[str]) -> RowReader[list[Array]] | None:
        """Return what reads `vectors` as matrices a few rows at a time, if the file has a dataset."""
        return None

    def names_of_kind(self, kind: Kind, taken: Container[str] = (), rows: int | None = None) -> list[str]:
        """Return the columns of a kind that are not `taken`, and that have `rows` rows if that is given."""
        free = ((name, column) for name, column in self.columns.items() if name not in taken)
        return [name for name, column in free if column.kind in kind and rows in (None, column.rows)]


class ArrayTable(TableSource):
    """An `ArrayTable` has a column for each array of a file. `arrays` holds their stand-ins, with no data."""

    def __init__(self, path: File, file: NamedArrays) -> None:
        self.name, self.files = str(path), [path]
        self.arrays, self.load, self.is_mapped = file.stand_ins, file.load, file.is_mapped
        self.columns = {name: _describe(array) for name, array in self.arrays.items()}
        self.columns |= {name: Stored(Kind.OTHER, type_) for name, type_ in file.unsupported.items()}

    def blank(self, name: str) -> Array:
        check_width(self.name, math.prod(self.arrays[name].shape[1:]))
        return self.arrays[name][:0]

    def key_type(self, name: str) -> pa.DataType:
        dtype = self.arrays[name].dtype
        if dtype.kind in "iu":
            return pa.from_numpy_dtype(dtype.newbyteorder("="))
        return pa.string() if dtype.kind in "US" else pa.int64()

    def has_fractions(self, name: str) -> bool:
        values = arrays.widen_bfloat16(self.load(name))
        return bool((values[np.isfinite(values)] % 1).any())

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        """Load the keys and the vectors. An error in a key names the file and the row."""
        matrices = [as_matrix(self.load(name)) for name in vectors]
        try:
            with in_column(key or ""):
                return None if key is None else _as_keys(self.load(key), self.name), matrices
        except RowError as error:
            raise error.located(self.name, error.row) from error


def as_matrix(array: Array) -> Array:
    """Flatten all axes of `array` but the first."""
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _describe(array: Array) -> Stored:
    """Return what an array can serve as, by its type and its number of axes."""
    kind, rows = Kind.OTHER, len(array) if array.ndim else 0
    if array.dtype.hasobject:
        return Stored(Kind.PICKLED, "Python objects, which are never unpickled", rows)
    if (array.dtype.kind == "f" and array.itemsize <= 8) or array.dtype == arrays.BFLOAT16:
        kind = {0: Kind.OTHER, 1: Kind.FLOATS, 2: Kind.VECTORS}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind in "iub":
        scalars = Kind.BOOLEANS if array.dtype.kind == "b" else Kind.INTEGERS
        kind = {0: Kind.OTHER, 1: scalars}.get(array.ndim, Kind.FEATURES)
    elif array.dtype.kind in "US" and array.ndim == 1:
        kind = Kind.TEXTS
    return Stored(kind, f"{arrays.type_name(array.dtype)}{list(array.shape)}", rows)


def _as_keys(array: Array, file: str) -> Array | Texts:
    """Convert an array to integer or string keys. Floats must be whole numbers."""
    if array.dtype.kind in "iu":
        return arrays.wide_integers(array)
    if array.dtype.kind in "US":
        return Texts.of_numpy(array, file)
    if array.dtype == arrays.BFLOAT16:
        raise RowError(0, "bfloat16 rounds ids, so it cannot hold keys.")
    keys = whole_numbers(arrays.to_arrow(arrays.contiguous(array, array.dtype.newbyteorder("="))))
    if keys.null_count:
        raise RowError(int(arrays.valid_mask(keys).argmin()), "a key is NaN.")
    return arrays.as_numpy(keys)


class ColumnarTable(TableSource):
    """A `ColumnarTable` takes its keys and vectors from the columns of a dataset whose rows are counted."""

    def __init__(self, dataset: Dataset, width_if_empty: int | None, own_key: str | None = None) -> None:
        self.dataset: Dataset = dataset
        self._width_if_empty = width_if_empty
        self.name, self.files = dataset.name, dataset.files
        # A folder such as `version=3` around the whole table is not one of its columns.
        shared = set.intersection(*(set(part.partitions.items()) for part in dataset.parts))
        around = {name for name, _ in shared}.intersection(dataset.partition_names)
        names = [name for name in dataset.names if name not in around]
        self._readers = {name: ColumnReader.whole(dataset, name) for name in names}
        self.columns = {
            name: Stored(self._kind_of(reader), str(reader.type), dataset.count())
            for name, reader in self._readers.items()
        }
        self.own_key, self.is_bare, self.is_mapped = own_key, dataset.lacks_header, dataset.is_one_batch
        if self.is_bare:
            self._take_as_matrix()

    def blank(self, name: str) -> Array:
        column = self._number_column(name)
        return column.matrix[:0].reshape(0, *column.shape)

    def key_type(self, name: str) -> pa.DataType:
        """Return the type of the keys. Converted ones are uint64 if any is too large for int64."""
        reader = self._key_reader(name)
        is_converted = reader.casts and not arrays.is_text(reader.type)
        if is_converted and any(keys.type == pa.uint64() for keys in reader.peek(self.dataset)):
            return pa.uint64()
        return reader.type

    def has_fractions(self, name: str) -> bool:
        reader = self._readers[name]
        return bool(pa.types.is_floating(reader.type) and (self._finite_values(reader) % 1).any())

    def has_distinct_integers(self, name: str) -> bool:
        reader = self._readers[name]
        if not reader.is_untyped or reader.type not in (pa.int64(), pa.uint64(), pa.float64()):
            return self.columns[name].kind == Kind.NUMERALS  # such as 007
        return not self.has_fractions(name) and bool(np.diff(np.sort(self._finite_values(reader))).all())

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        keys = [] if key is None else [IdColumn(self.dataset, self._key_reader(key), _IF_NULL)]
        columns = list(map(self._number_column, vectors))
        load_columns(self.dataset, [*columns, *keys])
        return keys[0].ids() if keys else None, [column.matrix for column in columns]

    def by_rows(self, vectors: Sequence[str]) -> RowReader[list[Array]]:
        columns = list(map(self._number_column, vectors))
        return RowReader(stored_names(columns), lambda rows: [filled(each, rows).matrix for each in columns])

    def _number_column(self, name: str) -> NumberColumn:
        """Return a column of numbers or vectors, which is filled when it is read."""
        self.dataset.require_in_every_part([name])
        reader = as_numbers(self.dataset, self._readers[name], is_vector=True)
        if reader.is_untyped and pa.types.is_integer(reader.type):  # a spreadsheet saves 1.0 as 1
            reader = reader.with_arrow_cast(pa.float64(), safe=False)
        return NumberColumn(self.dataset, reader, _IF_NULL, self._width_if_empty)

    def _key_reader(self, name: str) -> ColumnReader:
        """Return a reader of a column as keys. Untyped keys are strings unless all are whole numbers."""
        self.dataset.require_in_every_part([name])
        reader = self._readers[name]
        is_no_number = reader.type in (pa.string(), pa.large_string(), pa.bool_())
        are_text = reader.is_untyped and (is_no_number or self.has_fractions(name))
        reader = as_ids(self.dataset, reader, KeyKind(are_text), may_be_lists=False)
        if are_text:
            from seqfeat.formats.text.numerals import reject_rounded_ids

            return reader.with_cast(reader.type, reject_rounded_ids)
        return reader

    def _finite_values(self, reader: ColumnReader) -> Array:
        batches = [arrays.as_numpy(array)[arrays.valid_mask(array)] for array in reader.peek(self.dataset)]
        values = np.concatenate(batches) if batches else np.zeros(0)
        return values[np.isfinite(values)]

    def _kind_of(self, reader: ColumnReader) -> Kind:
        """Return what a column can serve as. Text is judged by a sample of its cells."""
        if arrays.is_text(reader.type) and reader.name not in self.dataset.partition_names:
            sample = reader.sample(self.dataset)
            if samples.holds_vectors(sample):
                return Kind.CELLS
            return Kind.NUMERALS if reader.is_untyped and samples.holds_numbers(sample) else Kind.TEXTS
        if not (reader.is_untyped and pa.types.is_integer(reader.type)):
            return _kind_of_type(reader.type)
        if reader.name != PANDAS_INDEX:
            return Kind.NUMERALS
        counts_rows = np.array_equal(self._finite_values(reader), np.arange(self.dataset.count()))
        return Kind.ROW_NUMBERS if counts_rows else Kind.NUMERALS

    def _take_as_matrix(self) -> None:
        """Mark the columns of a file with no header as dimensions. Only the first can be the keys."""
        stored = [name for name in self.columns if name not in self.dataset.partition_names]
        for name in stored:
            column = self.columns[name]
            may_be_keys = name == stored[0] and len(stored) > 1
            if may_be_keys and column.kind == Kind.TEXTS:
                self.own_key = name
            elif column.kind == Kind.NUMERALS and not (may_be_keys and self.has_distinct_integers(name)):
                self.columns[name] = column._replace(kind=Kind.FLOATS)


def _kind_of_type(type_: pa.DataType) -> Kind:
    """Return what a column of an Arrow type can serve as."""
    if spark.is_vector(type_) or (arrays.is_list(type_) and pa.types.is_floating(type_.value_type)):
        return Kind.VECTORS
    if arrays.is_list(type_):
        number = arrays.leaf_type(type_)
        is_feature = pa.types.is_floating(number) or pa.types.is_integer(number) or number == pa.bool_()
        return Kind.FEATURES if is_feature else Kind.OTHER
    if type_ == pa.bool_():
        return Kind.BOOLEANS
    if pa.types.is_integer(type_):
        return Kind.INTEGERS
    if arrays.is_text(type_):
        return Kind.TEXTS
    if pa.types.is_decimal(type_):
        return Kind.DECIMALS
    if isinstance(type_, pa.FixedSizeBinaryType) or type_ in binary.BYTES:
        return Kind.BYTES
    return Kind.FLOATS if pa.types.is_floating(type_) else Kind.OTHER
