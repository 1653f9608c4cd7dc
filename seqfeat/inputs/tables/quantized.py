"""These functions check that a matrix has the layout that --quantized names."""

from typing import Any, cast

import numpy as np

from seqfeat.data.arrays import Array, first_true, is_on_host, type_name
from seqfeat.data.packed import PACKINGS, Packing, packed_type
from seqfeat.errors import DataError

_CHECKED_ROWS = 1000


def packed_width(blank: Array, quantized: str, table: str) -> int:
    """Return the width of the vectors that rows like `blank`'s stand for, or raise if they hold none."""
    packing, row_bytes = PACKINGS[packed_type(quantized)], blank.shape[1]
    if blank.dtype == np.uint8 and row_bytes > packing.trailer_bytes:
        return packing.width(row_bytes)
    found = f"{row_bytes} bytes" if blank.dtype == np.uint8 else f"{row_bytes} of {type_name(blank.dtype)}"
    raise DataError(
        f"{table}: --quantized {quantized} needs rows of uint8 that end in {packing.trailer_bytes} bytes of "
        f"scale and bias, but a row has {found}. "
        f"Vectors of {row_bytes} would take {packing.row_bytes(row_bytes)} bytes."
    )


def check_scales(rows: Array, quantized: str, table: str) -> None:
    """Raise unless a sample of the rows end in a scale and a bias. In another layout, those are codes."""
    step = 1 + len(rows) // _CHECKED_ROWS
    sample, own, row_bytes = rows[::step], PACKINGS[packed_type(quantized)], rows.shape[1]
    sample = sample if is_on_host(sample) else cast(Any, sample).get()
    if (row := _first_misfit(sample, own)) is None:
        return
    fits = [
        f"as --quantized int{other.bits} they are vectors of {other.width(row_bytes)}"
        for other in PACKINGS.values()
        if row_bytes > other.trailer_bytes and _first_misfit(sample, other) is None
    ]
    plain = f"If they are plain codes, vectors of {row_bytes} would take {own.row_bytes(row_bytes)} bytes"
    raise DataError(
        f"{table}, row {row * step}: its scale is negative, or its scale or bias is not finite, so these "
        f"rows of {row_bytes} bytes are not in the layout of {quantized}. "
        + (f"But {', and '.join(fits)}." if fits else f"{plain}.")
    )


def _first_misfit(rows: Array, packing: Packing) -> int | None:
    with np.errstate(invalid="ignore"):
        numbers = packing.scales_and_biases(rows)
    return first_true((numbers[:, 0] < 0) | ~np.isfinite(numbers).all(axis=1))
