"""These tests cover what is particular to the CPU back end."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqfeat.backends.cpu import backend, key_index, reduce
from seqfeat.backends.grouping import stable_order
from seqfeat.backends.reduction import Segments
from seqfeat.data.arrays import Texts
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit import loader
from tests.support.kernels import every_16_bit_value


def test_float16_without_instructions_for_it(monkeypatch):
    monkeypatch.setattr(loader, "has_half_instructions", lambda: False)
    bits, got = every_16_bit_value(backend.CpuBackend(), np.float16)
    np.testing.assert_array_equal(got, bits.view(np.float16).astype(np.float32))


def test_threads_share_entries_and_not_rows():
    lengths = np.array([100_000] * 4 + [1] * 996)
    ends = np.cumsum(lengths)
    slot, table = (
        Segments(ends - lengths, ends, np.zeros(ends[-1], np.int64)),
        EmbeddingTable("t", np.ones((1, 32), np.float32)),
    )
    assert reduce.thread_cuts(slot.ends - slot.starts, table.width, threads=2) == [0, 2, 1000]


def test_strings_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(key_index, "text_hashes", lambda ids: np.zeros(len(ids), np.int64))
    stored = Texts(np.array([0, 1, 3, 5]), np.frombuffer(b"aabac", np.uint8))
    wanted = Texts(np.array([0, 2, 4, 5, 5]), np.frombuffer(b"acada", np.uint8))
    assert key_index.CpuKeyIndex(EmbeddingTable("t", np.ones((3, 1)), stored)).positions(wanted).tolist() == [
        2,
        -1,
        0,
        -1,
    ]


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 3), max_size=200), st.integers(1, 6))
def test_the_sort_is_stable(keys, threads):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend, "STEP", 4)
        order = stable_order(backend.CpuBackend(threads), np.array(keys, np.int64))
    assert order.tolist() == sorted(range(len(keys)), key=keys.__getitem__)
