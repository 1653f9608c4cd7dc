"""These tests cover the pinned buffers through which arrays travel to a GPU and back."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

pytestmark = pytest.mark.gpu

LARGE = (5 << 20) + 3


@pytest.fixture
def runtime():
    from cupy.cuda import runtime

    return runtime


def pinned_buffer(size):
    from seqfeat.backends.cuda import pinned

    return pinned.pinned_buffer(size)


def is_pinned(runtime, address):
    return runtime.pointerGetAttributes(address).type == runtime.memoryTypeHost


def check_round_trip(runtime, size):
    import cupy

    there, back = pinned_buffer(size), pinned_buffer(size)
    assert len(there) >= size
    assert all(is_pinned(runtime, there.ctypes.data + offset) for offset in (0, len(there) - 1))
    there[:] = np.random.default_rng(0).integers(256, size=len(there))
    resident = cupy.empty(len(there), np.uint8)
    runtime.memcpy(resident.data.ptr, there.ctypes.data, len(there), runtime.memcpyDefault)
    runtime.memcpy(back.ctypes.data, (resident := resident + 1).data.ptr, len(back), runtime.memcpyDefault)
    assert np.array_equal(back, there + 1)


@pytest.mark.parametrize("size", [1, 2 << 20, LARGE])
def test_all_of_a_buffer_is_pinned_and_carries_its_bytes(runtime, size):
    check_round_trip(runtime, size)


def test_a_driver_that_registers_nothing_still_pins(runtime, monkeypatch):
    refused, register = [], runtime.hostRegister
    monkeypatch.setattr(runtime, "hostRegister", lambda *call: refused.append(call) or register(0, 0, 0))
    check_round_trip(runtime, LARGE)
    assert len(refused) == 2


def test_a_buffer_stays_pinned_until_its_last_view_goes(runtime):
    view = pinned_buffer(LARGE)[8:16]
    address = view.ctypes.data
    assert is_pinned(runtime, address)
    del view
    assert not is_pinned(runtime, address)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_does_not_share_a_buffer():
    """Or the parent's next write could go to a copy of the page that the GPU reads."""
    buffer = pinned_buffer(LARGE)

    def is_mapped():
        lines = Path("/proc/self/maps").read_text().splitlines()
        ranges = (range(*(int(end, 16) for end in line.split()[0].split("-"))) for line in lines)
        return any(buffer.ctypes.data in each for each in ranges)

    if not (child := os.fork()):
        os._exit(is_mapped())
    assert (is_mapped(), os.waitpid(child, 0)[1]) == (True, 0)


def test_a_lent_buffer_is_reused_only_once_its_last_view_goes():
    from seqfeat.backends.cuda.pinned import PinnedPool

    pool = PinnedPool()
    view = pa.py_buffer(np.frombuffer(pool.lend(LARGE), np.float32, 100).reshape(10, 10)[:5])
    address = view.address
    other = pool.lend(LARGE)
    assert other.ctypes.data != address
    del view
    assert pool.lend(LARGE + 1000).ctypes.data == address
