"""These functions search and copy ranges of the host's arrays, such as each row's part of a sorted log."""

from collections.abc import Sequence

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.data.arrays import Array, Positions, allocate, contiguous
from seqfeat.jit.loader import address

AT_ONCE, HINT_BITS = 32, 14


def first_above(values: Array, segments: Sequence[Array], bounds: Array) -> Positions:
    """Search segments of rising int64 `values`, given as starts and ends, for the first above each bound."""
    starts, ends, bounds = (contiguous(each, np.int64) for each in (*segments, bounds))
    if values.dtype != np.int64 or not starts.shape == ends.shape == bounds.shape:
        raise TypeError("the values or bounds differ from what the kernel reads")
    _check(values, starts, ends)
    found, scratch = allocate(starts.shape, np.int64), np.zeros(3 * AT_ONCE + (1 << HINT_BITS), np.int64)
    kernel("search", "build")(
        address(values),
        len(values),
        *map(address, (starts, ends, bounds)),
        len(found),
        address(found),
        address(scratch),
    )
    return found


def copy_ranges(values: Array, starts: Positions, offsets: Positions) -> Array:
    """Lay the ranges of `values` that begin at `starts` end to end, where `offsets` say."""
    starts, offsets, out = _laid_out(values, starts, offsets, values.dtype)
    kernel("ranges", "build_copier", values.itemsize)(
        *map(address, (values, starts, offsets)), len(starts), address(out)
    )
    return out


def ages_of_ranges(
    times: Array, starts: Positions, offsets: Positions, now: Array, tick: int, ratio: tuple[float, float]
) -> Array | None:
    """Lay out `(now - time * tick) * ratio[0] / ratio[1]` as `copy_ranges` would. Each range has a `now`.

    The times of a range must rise. Return None if some are so large that this may have overflowed.
    """
    starts, offsets, out = _laid_out(times, starts, offsets, np.dtype(np.float64))
    now, numbers = contiguous(now, np.int64), np.array([*ratio, 0], np.float64)
    if times.dtype != np.int64 or now.shape != starts.shape:
        raise TypeError("the times differ from what the kernel reads")
    arguments = *map(address, (times, starts, offsets)), len(starts), address(out), address(now)
    kernel("ranges", "build_subtracter")(*arguments, tick, address(numbers))
    return out if numbers[2] * tick < 2**62 else None


def _laid_out(
    values: Array, starts: Array, offsets: Array, dtype: np.dtype
) -> tuple[Positions, Positions, Array]:
    """Check ranges that are to be laid end to end. Return their starts, their offsets, and room for them."""
    starts, offsets = contiguous(starts, np.int64), contiguous(offsets - offsets[0], np.int64)
    _check(values, starts, starts + np.diff(offsets))
    return starts, offsets, allocate((int(offsets[-1]),), dtype)


def _check(values: Array, starts: Positions, ends: Positions) -> None:
    if not values.flags.c_contiguous or values.ndim != 1:
        raise TypeError("the values differ from what the kernel reads")
    if starts.min(initial=0) < 0 or ends.max(initial=0) > len(values) or (ends < starts).any():
        raise ValueError("a segment lies outside its values")
