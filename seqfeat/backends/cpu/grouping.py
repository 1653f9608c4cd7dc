"""This module groups positions by their keys with a stable counting sort, on all threads.

One pass over millions of groups would miss the cache for every key. So the keys are first dealt into buckets
by their high bits, and each bucket is then sorted by the low bits while it is in the cache.
"""

from itertools import pairwise

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.backends.grouping import Groups
from seqfeat.context import parallel_map
from seqfeat.data.arrays import Array, allocate, offsets_of
from seqfeat.jit.loader import address

_BUCKET_BITS = 10  # each bucket is a stream of writes, and the cache holds only so many
_TASKS_PER_THREAD = 4


def suits_counting(size: int, count: int) -> bool:
    """Return whether counting beats a comparison sort, for `size` keys in `count` groups."""
    return size >= 1 << 16 and count <= 4 * size < 1 << 36


def counted_groups(keys: Array, count: int, threads: int) -> Groups:
    """Group the positions of contiguous int64 keys, which must all lie from 0 to below `count`."""
    shift = max(0, (count - 1).bit_length() - _BUCKET_BITS)
    runs = list(enumerate(pairwise(len(keys) * each // threads for each in range(threads + 1))))
    counts, dealt = np.zeros((threads, 1 << _BUCKET_BITS), np.int64), allocate(keys.shape, np.int64)
    count_run, deal_run = (kernel("grouping", name) for name in ("build_counter", "build_dealer"))
    parallel_map(lambda run: count_run(address(keys), *run[1], shift, address(counts[run[0]])), runs, threads)
    # Within a bucket, an earlier run's keys come first.
    places = np.ascontiguousarray(offsets_of(counts.T.ravel())[:-1].reshape(-1, threads).T)
    bounds = offsets_of(counts.sum(axis=0))
    parallel_map(
        lambda run: deal_run(address(keys), *run[1], shift, address(places[run[0]]), address(dealt)),
        runs,
        threads,
    )
    if not shift:
        return Groups(dealt, bounds[: count + 1])

    buckets, finish = (count - 1 >> shift) + 1, kernel("grouping", "build_finisher")
    order, offsets = allocate(keys.shape, np.int64), np.zeros((buckets << shift) + 1, np.int64)
    marks = np.linspace(0, len(keys), _TASKS_PER_THREAD * threads, endpoint=False)
    cuts = sorted({*np.searchsorted(bounds[:buckets], marks).tolist(), buckets})
    before, after = (address(dealt), address(bounds)), (shift, address(offsets[1:]), address(order))
    parallel_map(lambda some: finish(*before, *some, *after), list(pairwise(cuts)), threads)
    return Groups(order, offsets[: count + 1])
