"""Sorting, gathering and searching on the host's threads. A job on a GPU sorts so too, while that starts."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, Positions, allocate, contiguous
from seqfeat.jit.loader import address

STEP = 1 << 17  # values whose temporaries stay in the cache
_MIN_SORTING_THREADS = 4  # sharing a sort doubles its work


def in_steps(threads: int, count: int, work: Callable[[slice], object]) -> None:
    parallel_map(work, [slice(start, min(start + STEP, count)) for start in range(0, count, STEP)], threads)


def taken(threads: int, values: Array, order: Positions) -> Array:
    picked = allocate((len(order), *values.shape[1:]), values.dtype)
    in_steps(threads, len(order), lambda step: values.take(order[step], 0, picked[step], "clip"))
    return picked


def extremes(threads: int, values: Array) -> tuple[int, int]:
    found: list[tuple[int, int]] = []
    in_steps(
        threads, len(values), lambda step: found.append((int(values[step].min()), int(values[step].max())))
    )
    return min((least for least, _ in found), default=0), max((most for _, most in found), default=0)


def stable_order(threads: int, keys: Array, order: Positions | None) -> Positions:
    """`order`, or else all positions, rearranged so that their int64 keys rise. Ties stay as they were."""
    count, (least, most) = len(keys if order is None else order), extremes(threads, keys)
    # A digit of the key and the place make one number, which sorts several times faster than an argsort.
    place_bits = count.bit_length()
    for shift in range(0, max(1, (most - least).bit_length()), 63 - place_bits):
        order = _by_digit(threads, keys, order, least, shift, place_bits)
    assert order is not None
    return order


def _by_digit(
    threads: int, keys: Array, order: Positions | None, least: int, shift: int, bits: int
) -> Positions:
    packed = allocate((len(keys if order is None else order),), np.int64)

    def pack(step: slice) -> None:
        above_least = (keys[step] if order is None else keys.take(order[step])) - least
        digits = ((above_least.view(np.uint64) >> shift) & ((1 << 63 - bits) - 1)).view(np.int64)
        np.bitwise_or(digits << bits, np.arange(step.start, step.stop), out=packed[step])

    def unpack(step: slice) -> None:
        places = packed[step] & ((1 << bits) - 1)
        packed[step] = places if order is None else order.take(places)

    in_steps(threads, len(packed), pack)
    packed = _sorted(threads, packed)
    in_steps(threads, len(packed), unpack)
    return packed


def _sorted(threads: int, values: Array) -> Array:
    """Each thread sorts a run, and then one range of values from all the runs."""
    if threads < _MIN_SORTING_THREADS or len(values) < threads * STEP:
        values.sort()
        return values
    runs = np.array_split(values, threads)
    parallel_map(np.ndarray.sort, runs, threads)
    marks = np.sort(np.concatenate([run[:: max(1, len(run) // 256)] for run in runs]))
    splitters = marks[np.arange(1, threads) * len(marks) // threads]
    cuts = np.array([[0, *np.searchsorted(run, splitters), len(run)] for run in runs])
    merged, ranges = allocate(values.shape, values.dtype), list(pairwise(cuts.sum(axis=0)))

    def merge(share: int) -> None:
        pieces = [run[own[share] : own[share + 1]] for run, own in zip(runs, cuts, strict=True)]
        np.concatenate(pieces, out=merged[slice(*ranges[share])]).sort()

    parallel_map(merge, range(threads), threads)
    return merged


def is_rising(threads: int, values: Array) -> bool:
    falls: list[bool] = []
    before, after = values[:-1], values[1:]
    in_steps(threads, len(after), lambda step: falls.append(bool((after[step] < before[step]).any())))
    return not any(falls)


def first_above(values: Array, segments: Sequence[Array], bounds: Array) -> Positions:
    """For each segment of rising int64 `values`, by its start and end: where those above its bound begin."""
    lows = segments[0].astype(np.int64)
    lengths, bounds = segments[1] - lows, contiguous(bounds, np.int64)
    if values.dtype != np.int64 or not values.flags.c_contiguous or bounds.shape != lows.shape:
        raise TypeError("the values or bounds differ from what the kernel reads")
    if ((lows < 0) | (lengths < 0) | (segments[1] > len(values))).any():
        raise ValueError("a segment lies outside its values")
    kernel("search", "build")(*map(address, (values, lows, lengths, bounds)), len(lows))
    return lows
