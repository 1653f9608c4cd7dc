"""This module infers the type of a column of text: the narrowest one that keeps the value of every cell."""

from enum import Flag, auto
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeat.data.arrays import as_numpy, true_mask, valid_mask
from seqfeat.data.whole_numbers import EXACT_BELOW
from seqfeat.formats.text import numerals
from seqfeat.formats.text.numerals import contains_any, matches, try_cast, with_points

_LONG_ID = rf"^-?\d{{16,}}([.,]0*)?$|{numerals.SPREADSHEET_ROUNDED}"
_NO_COMMA_OR_THOUSANDS = r"^[^,]*$|^-?[1-9]\d{0,2},\d{3}$"


class Types(Flag):
    """These are the types that a column may have. Text fits every column, so it is the empty set."""

    TEXT = 0
    NULL = auto()
    INT64 = auto()
    UINT64 = auto()
    POINTS = auto()  # floats with decimal points
    COMMAS = auto()  # floats with decimal commas
    BOOL = auto()


_ARROW_TYPES = {  # in order of preference
    Types.NULL: pa.null(),
    Types.INT64: pa.int64(),
    Types.UINT64: pa.uint64(),
    Types.POINTS: pa.float64(),
    Types.COMMAS: pa.float64(),
    Types.BOOL: pa.bool_(),
    Types.TEXT: pa.string(),
}


class TypeInference(NamedTuple):
    """An inference holds the types that fit some cells of a column. `&` joins those of two sets of cells."""

    fits: Types = ~Types.TEXT
    has_separator: bool = False
    has_decimal_comma: bool = False  # one that cannot be a thousands separator

    def __and__(self, other: Self) -> "TypeInference":
        return TypeInference(
            self.fits & other.fits,
            self.has_separator or other.has_separator,
            self.has_decimal_comma or other.has_decimal_comma,
        )

    @property
    def best(self) -> Types:
        fits = self.fits if self.has_decimal_comma else self.fits & ~Types.COMMAS
        return next(each for each in _ARROW_TYPES if each in fits)

    @property
    def type(self) -> pa.DataType:
        return _ARROW_TYPES[self.best]

    def cast(self, cells: pa.Array) -> pa.Array:
        if self.best == Types.NULL:
            return pa.nulls(len(cells))
        return (with_points(cells) if self.best == Types.COMMAS else cells).cast(self.type)


def infer_type(cells: pa.Array, separator: str | None, commas: bool | None) -> tuple[TypeInference, pa.Array]:
    """Return what fits the cells, and the cells in that type. `commas` are decimal, not, or (None) may be."""
    if cells.null_count == len(cells):
        return TypeInference(), pa.nulls(len(cells))
    if separator and true_mask(pc.match_substring(cells, separator)).any():
        return TypeInference(Types.TEXT, has_separator=True), cells
    if (integers := numerals.canonical_integers(cells)) is not None:
        values = as_numpy(integers)[valid_mask(integers)] if integers.null_count else as_numpy(integers)
        low, high = int(values.min()), int(values.max())
        fits = Types.INT64 if integers.type == pa.int64() else Types.TEXT
        fits |= Types.UINT64 if low >= 0 else Types.TEXT
        fits |= Types.POINTS | Types.COMMAS if max(-low, high) < EXACT_BELOW[8] else Types.TEXT
        return TypeInference(fits), integers
    has_point = contains_any(cells, b".")
    if (floats := _lossless_floats(cells)) is not None:
        return TypeInference(Types.POINTS if has_point else Types.POINTS | Types.COMMAS), floats
    if commas is not False and not has_point:
        floats = _lossless_floats(with_points(cells[:16])) and _lossless_floats(with_points(cells))
        if floats is not None:
            is_sure = commas or (valid_mask(cells) & ~matches(cells, _NO_COMMA_OR_THOUSANDS)).any()
            return TypeInference(Types.COMMAS, has_decimal_comma=bool(is_sure)), floats if is_sure else cells
    if (flags := try_cast(cells, pa.bool_())) is not None and not contains_any(cells, b"01"):
        return TypeInference(Types.BOOL), flags
    return TypeInference(Types.TEXT), cells


def _lossless_floats(cells: pa.Array) -> pa.Array | None:
    """Return the cells as floats, or None if that would lose a leading zero or plus, or an id's digits."""
    floats = try_cast(cells, pa.float64())
    if floats is None or numerals.has_leading_zero(cells, b"0123456789", b"+"):
        return None
    with np.errstate(invalid="ignore"):
        is_large = (np.abs(as_numpy(floats)) >= 1e11).any()
    return None if is_large and matches(cells, _LONG_ID).any() else floats
