"""These functions turn ids that are stored as floats or decimals into integers, and refuse inexact ones."""

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, as_numpy, buffer_view, to_arrow, valid_mask, with_nulls
from seqfeat.errors import RowError

# For each size of float in bytes, the value from which two integers may round to the same float.
EXACT_BELOW = {2: 2**11, 4: 2**24, 8: 2**53}
_FRACTION = "id {} is not a whole number.{}"
TOO_LARGE = "id {} does not fit in 64 bits."


def whole_numbers(array: pa.Array, remedy: str = "") -> pa.Array:
    """Return ids as int64, or as uint64 if they need it. NaN becomes null, as pandas means it."""
    return _of_floats(array, remedy) if pa.types.is_floating(array.type) else _of_decimals(array, remedy)


def rounded_error(row: int, id_: object) -> RowError:
    cause = f"id {id_} may have been rounded, as it was stored with too few digits"
    return RowError(row, f"{cause}. Export the ids again, as integers or text.")


def mixed_signs_error(row: int) -> RowError:
    return RowError(row, "some ids are negative and some over 2^63 - 1, and no integer type holds both.")


def low_words(decimals: pa.Array) -> tuple[Array, Array, Array]:
    """Return the low 64 bits of each decimal128, and masks of those that fit int64 and that fit uint64."""
    low, high = buffer_view(decimals, 1, np.dtype((np.int64, 2))).reshape(-1, 2).T
    return low, high == low >> 63, high == 0


def _of_floats(array: pa.Array, remedy: str) -> pa.Array:
    """Convert floats, and raise for a fraction or for a value that may have been rounded."""
    values = as_numpy(array)
    is_id = valid_mask(array) & ~np.isnan(values)
    values = np.where(is_id, values, 0)
    if (is_fraction := (values != np.rint(values)) | np.isinf(values)).any():
        raise RowError(int(is_fraction.argmax()), _FRACTION.format(values[is_fraction][0], remedy))
    if (is_large := np.abs(values) >= EXACT_BELOW[values.itemsize]).any():
        raise rounded_error(int(is_large.argmax()), f"{values[is_large.argmax()]:.0f} ({values.dtype})")
    return with_nulls(to_arrow(values.astype(np.int64)), is_id)


def _of_decimals(array: pa.Array, remedy: str) -> pa.Array:
    """Convert decimals, and raise for a fraction or for values that no 64-bit type holds."""
    try:
        low, is_signed, is_unsigned = low_words(array.cast(pa.decimal128(38, 0)))
    except pa.ArrowInvalid:
        values = [value or 0 for value in array.to_pylist()]
        for row, value in enumerate(values):
            if value != int(value):
                raise RowError(row, _FRACTION.format(value, remedy)) from None
        largest = max(values, key=abs)
        raise RowError(values.index(largest), TOO_LARGE.format(largest)) from None
    is_id = valid_mask(array)
    if (is_beyond := is_id & ~is_signed & ~is_unsigned).any():
        raise RowError(row := int(is_beyond.argmax()), TOO_LARGE.format(array[row].as_py()))
    needs_unsigned = is_id & ~is_signed
    if needs_unsigned.any() and (is_id & ~is_unsigned).any():
        raise mixed_signs_error(int(needs_unsigned.argmax()))
    return with_nulls(to_arrow(low.astype(np.uint64 if needs_unsigned.any() else np.int64)), is_id)
