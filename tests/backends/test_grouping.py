"""`group_by` gives the same stable groups on every device, for edges, events and gradients."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqfeat.backends.grouping import sort_by_key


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
