"""These functions sort and search int64 values on the host."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, Positions, allocate, contiguous
from seqfeat.jit.loader import address

_MIN_SORTING_THREADS = 4  # sharing a sort doubles its work


def sort_in_parallel(values: Array, threads: int) -> Array:
    """Sort values: each thread first sorts one run, and then merges one range of values from all the runs."""
    if threads < _MIN_SORTING_THREADS:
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


def first_above(values: Array, segments: Sequence[Array], bounds: Array) -> Positions:
    """Search segments of rising int64 `values`, given as starts and ends, for the first above each bound."""
    lows = segments[0].astype(np.int64)
    lengths, bounds = segments[1] - lows, contiguous(bounds, np.int64)
    if values.dtype != np.int64 or not values.flags.c_contiguous or bounds.shape != lows.shape:
        raise TypeError("the values or bounds differ from what the kernel reads")
    if ((lows < 0) | (lengths < 0) | (segments[1] > len(values))).any():
        raise ValueError("a segment lies outside its values")
    kernel("search", "build")(*map(address, (values, lows, lengths, bounds)), len(lows))
    return lows
