"""Ids that are stored as floats or decimals, as integers. One that may not be exact is refused."""

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, as_numpy, buffer_view, to_arrow, valid_mask, with_nulls
from seqfeat.errors import RowError

# By a float's bytes. From there on, two integers share a float.
EXACT_BELOW = {2: 2**11, 4: 2**24, 8: 2**53}


def whole_numbers(array: pa.Array, remedy: str = "") -> pa.Array:
    """int64, or uint64 where that is needed. NaN is null, which is what pandas means by it."""
    return _of_floats(array, remedy) if pa.types.is_floating(array.type) else _of_decimals(array, remedy)


def rounded_error(row: int, id_: object) -> RowError:
    return RowError(
        row,
        f"id {id_} may have been rounded, as it was stored with too few digits. "
        "Export the ids again, as integers or text.",
    )


def mixed_signs_error(row: int) -> RowError:
    return RowError(row, "some ids are negative and some over 2^63 - 1, and no integer type holds both.")


def low_words(decimals: pa.Array) -> tuple[Array, Array, Array]:
    """Of decimal128s: their low 64 bits, which of them fit int64, and which fit uint64."""
    low, high = buffer_view(decimals, 1, np.dtype((np.int64, 2))).reshape(-1, 2).T
    return low, high == low >> 63, high == 0


def _fraction_error(row: int, id_: object, remedy: str) -> RowError:
    return RowError(row, f"id {id_} is not a whole number.{remedy}")


def _of_floats(array: pa.Array, remedy: str) -> pa.Array:
    values = as_numpy(array)
    is_id = valid_mask(array) & ~np.isnan(values)
    values = np.where(is_id, values, 0)
    if (is_fraction := (values != np.rint(values)) | np.isinf(values)).any():
        raise _fraction_error(int(is_fraction.argmax()), values[is_fraction.argmax()], remedy)
    if (is_large := np.abs(values) >= EXACT_BELOW[values.itemsize]).any():
        raise rounded_error(int(is_large.argmax()), f"{values[is_large.argmax()]:.0f} ({values.dtype})")
    return with_nulls(to_arrow(values.astype(np.int64)), is_id)


def _of_decimals(array: pa.Array, remedy: str) -> pa.Array:
    try:
        low, is_signed, is_unsigned = low_words(array.cast(pa.decimal128(38, 0)))
    except pa.ArrowInvalid:
        values = [value or 0 for value in array.to_pylist()]
        row = next((row for row, value in enumerate(values) if value != int(value)), None)
        if row is not None:
            raise _fraction_error(row, values[row], remedy) from None
        raise _too_large(array, values.index(max(values, key=abs))) from None
    is_id = valid_mask(array)
    if (is_beyond := is_id & ~is_signed & ~is_unsigned).any():
        raise _too_large(array, int(is_beyond.argmax()))
    needs_unsigned = is_id & ~is_signed
    if needs_unsigned.any() and (is_id & ~is_unsigned).any():
        raise mixed_signs_error(int(needs_unsigned.argmax()))
    return with_nulls(to_arrow(low.astype(np.uint64 if needs_unsigned.any() else np.int64)), is_id)


def _too_large(array: pa.Array, row: int) -> RowError:
    return RowError(row, f"id {array[row].as_py()} does not fit in 64 bits.")
