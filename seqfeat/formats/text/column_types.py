"""The type of a column of text: the narrowest that changes none of its cells."""

from enum import Flag, auto
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeat.data.arrays import as_numpy, text_bytes, true_mask, valid_mask
from seqfeat.data.whole_numbers import EXACT_BELOW
from seqfeat.formats.text.numerals import (
    SPREADSHEET_ROUNDED,
    canonical_integers,
    has_leading_zero,
    matches,
    try_cast,
    with_points,
)


class CandidateTypes(Flag):
    TEXT = 0
    NULL = auto()
    INT64 = auto()
    UINT64 = auto()
    POINTS = auto()  # floats with decimal points
    COMMAS = auto()  # and with decimal commas
    BOOL = auto()


_TYPES = {
    CandidateTypes.NULL: pa.null(),
    CandidateTypes.INT64: pa.int64(),
    CandidateTypes.UINT64: pa.uint64(),
    CandidateTypes.POINTS: pa.float64(),
    CandidateTypes.COMMAS: pa.float64(),
    CandidateTypes.BOOL: pa.bool_(),
    CandidateTypes.TEXT: pa.string(),
}
_LONG_ID = rf"^-?\d{{16,}}([.,]0*)?$|{SPREADSHEET_ROUNDED}"


class TypeInference(NamedTuple):
    """What some of a column's cells allow."""

    fits: CandidateTypes = ~CandidateTypes.TEXT
    has_separator: bool = False
    has_decimal_comma: bool = False  # one that cannot be a mark of thousands

    def __and__(self, other: Self) -> "TypeInference":
        return TypeInference(
            self.fits & other.fits,
            self.has_separator or other.has_separator,
            self.has_decimal_comma or other.has_decimal_comma,
        )

    @property
    def kind(self) -> CandidateTypes:
        fits = self.fits if self.has_decimal_comma else self.fits & ~CandidateTypes.COMMAS
        return next(kind for kind in _TYPES if kind in fits)

    @property
    def type(self) -> pa.DataType:
        return _TYPES[self.kind]


def examine(cells: pa.Array, separator: str | None, commas: bool | None) -> tuple[TypeInference, pa.Array]:
    """Also gives the cells as that type. `commas` is whether they are decimal, or None if they may be."""
    if cells.null_count == len(cells):
        return TypeInference(), pa.nulls(len(cells))
    if separator and true_mask(pc.match_substring(cells, separator)).any():
        return TypeInference(CandidateTypes.TEXT, has_separator=True), cells
    if (integers := canonical_integers(cells)) is not None:
        values = as_numpy(integers)[valid_mask(integers)] if integers.null_count else as_numpy(integers)
        least, most = int(values.min()), int(values.max())
        fits = CandidateTypes.INT64 if integers.type == pa.int64() else CandidateTypes.TEXT
        fits |= CandidateTypes.UINT64 if least >= 0 else CandidateTypes.TEXT
        fits |= (
            CandidateTypes.POINTS | CandidateTypes.COMMAS
            if max(-least, most) < EXACT_BELOW[8]
            else CandidateTypes.TEXT
        )
        return TypeInference(fits), integers
    if (floats := _floats(cells)) is not None:
        has_point = (text_bytes(cells)[1] == ord(".")).any()
        return TypeInference(
            CandidateTypes.POINTS if has_point else CandidateTypes.POINTS | CandidateTypes.COMMAS
        ), floats
    if commas is not False and not (text_bytes(cells)[1] == ord(".")).any():
        floats = _floats(with_points(cells[:16])) and _floats(with_points(cells))
        if floats is not None:
            is_sure = commas or (valid_mask(cells) & ~matches(cells, r"^[^,]*$|^-?[1-9]\d{0,2},\d{3}$")).any()
            evidence = TypeInference(CandidateTypes.COMMAS, has_decimal_comma=bool(is_sure))
            return evidence, floats if is_sure else cells
    flags = try_cast(cells, pa.bool_())
    if flags is not None and not np.isin(text_bytes(cells)[1], list(b"01")).any():
        return TypeInference(CandidateTypes.BOOL), flags
    return TypeInference(CandidateTypes.TEXT), cells


def cast_cells(cells: pa.Array, evidence: TypeInference) -> pa.Array:
    if evidence.kind == CandidateTypes.NULL:
        return pa.nulls(len(cells))
    return (with_points(cells) if evidence.kind == CandidateTypes.COMMAS else cells).cast(evidence.type)


def _floats(cells: pa.Array) -> pa.Array | None:
    """Not where that would lose a leading zero, a telephone number's plus, or a long id's digits."""
    floats = try_cast(cells, pa.float64())
    if floats is None or has_leading_zero(cells, b"0123456789", b"+"):
        return None
    with np.errstate(invalid="ignore"):
        is_large = (np.abs(as_numpy(floats)) >= 1e11).any()
    return None if is_large and matches(cells, _LONG_ID).any() else floats
