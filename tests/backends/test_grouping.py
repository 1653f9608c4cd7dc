"""`group_by` gives the same stable groups on every device, for edges, events and gradients."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqfeat.backends.base import Backend
from seqfeat.backends.cpu import backend as cpu
from seqfeat.backends.cpu.ranges import first_above
from seqfeat.backends.grouping import sort_by_key
from seqfeat.context import parallel_map


def members(backend, groups):
    order, offsets = (backend.to_host(each).tolist() for each in groups[:2])
    return [order[start:end] for start, end in pairwise(offsets)]


@settings(max_examples=40)
@given(st.lists(st.integers(-2, 6), max_size=60), st.none() | st.randoms())
def test_groups_keep_the_order_of_their_members(backend, keys, chance):
    given = list(range(len(keys))) if chance is None else chance.sample(range(len(keys)), len(keys) // 2)
    expected = [[position for position in given if keys[position] == key] for key in range(8)]
    with backend.active():
        on_device = backend.to_device(np.array(keys, np.int64))
        order = None if chance is None else backend.to_device(np.array(given, np.int64))
        dense, sparse = (backend.group_by(on_device, 8, order, skip) for skip in (False, True))
    assert members(backend, dense) == expected
    assert members(backend, sparse) == list(filter(None, expected))
    assert backend.to_host(sparse.keys).tolist() == [key for key in range(8) if expected[key]]


@pytest.mark.parametrize("bound", [2**59, 2**60, 2**63 - 1])
def test_keys_that_leave_no_room_for_their_position(backend, bound):
    keys = [bound - 1, 5, -2, bound - 1, bound // 2, 5, 0]
    with backend.active():
        in_order, order = map(backend.to_host, sort_by_key(backend, backend.to_device(np.array(keys)), bound))
    assert (in_order.tolist(), order.tolist()) == (sorted(keys), [2, 6, 1, 5, 4, 0, 3])


@pytest.mark.parametrize("odd_key", [0, -1])
@pytest.mark.parametrize("count", [1, 101, 1024, 1025, 700_001])
@pytest.mark.parametrize("threads", [1, 3])
def test_counting_groups_as_sorting_does(odd_key, count, threads):
    rng, host = np.random.default_rng(0), cpu.CpuBackend(threads)
    keys = np.append((count * rng.random(400_000) ** 3).astype(np.int64), [count - 1, odd_key])
    for order in (None, rng.permutation(len(keys))[:300_000]):
        expected, found = Backend.group_by(host, keys, count, order), host.group_by(keys, count, order)
        assert np.array_equal(found.order, expected.order)
        assert np.array_equal(found.offsets, expected.offsets)


@pytest.mark.parametrize(("width", "dtype"), [(1, "float16"), (11, "float32"), (16, "float64")])
def test_threads_add_each_rows_vectors_in_the_order_of_their_chunks(width, dtype):
    rng, sums, expected = np.random.default_rng(0), np.zeros((300, width)), np.zeros((300, width))
    adder, rests = cpu.CpuBackend(4).row_adder(sums), []
    for _ in range(12):
        rows, vectors = rng.integers(-2, 300, 500), (rng.standard_normal((500, width)) ** 5).astype(dtype)
        np.add.at(expected, rows[rows >= 0], vectors[rows >= 0])
        rests.append(adder.add(adder.prepare(rows, vectors)))
    parallel_map(lambda rest: rest(), rests[::-1], threads=len(rests))  # the last chunk starts first
    assert np.array_equal(sums, expected)


@pytest.mark.parametrize("is_in_order", [True, False])
def test_searches_find_the_same_whatever_was_searched_before(is_in_order):
    rng, offsets = np.random.default_rng(0), np.array([0, 0, 1, 40, 5000])
    values = np.concatenate([np.sort(rng.integers(0, 900, length)) for length in np.diff(offsets)])
    groups, bounds = rng.integers(4, size=3000), rng.integers(-5, 905, 3000)
    bounds, starts = np.sort(bounds) if is_in_order else bounds, offsets[groups]
    ends = rng.integers(starts, offsets[groups + 1] + 1)
    rows = zip(starts, ends, bounds, strict=True)
    expected = [start + np.searchsorted(values[start:end], bound, "right") for start, end, bound in rows]
    assert first_above(values, (starts, ends), bounds).tolist() == expected
