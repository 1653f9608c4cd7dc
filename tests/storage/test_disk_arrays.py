"""`DiskArrays` moves NumPy's large arrays to files, and nothing else about them changes."""

import time

import numpy as np
import pytest

from seqfeat.context import parallel_map
from seqfeat.data.arrays import allocate
from seqfeat.errors import SeqfeatError
from seqfeat.storage.disk_arrays import DiskArrays, _resident_file_bytes

MB = 1 << 20


def test_arrays_beyond_the_room_go_to_files_that_have_no_name(tmp_path):
    arrays = DiskArrays(tmp_path, room=5 * MB)
    with arrays.active():
        first, small = np.ones(4 * MB, np.uint8), [np.arange(1000) for _ in range(1000)]
        assert arrays.most_on_disk == 0
        second = np.zeros(2 * MB, np.uint8)
        others = parallel_map(lambda size: allocate((size,), np.uint8), [3 * MB] * 2, threads=2)
        assert arrays.most_on_disk // MB == 8
        del first, others
        again = np.ones(4 * MB, np.uint8)  # in the room that was freed
        second[:5] = 7
        second.resize(3 * MB, refcheck=False)
    outside = np.ones(20 * MB, np.uint8)
    assert (arrays.most_on_disk // MB, list(tmp_path.iterdir())) == (8, [])
    assert (second.sum(), again.sum(), outside.sum(), small[-1][-1]) == (35, 4 * MB, 20 * MB, 999)


def test_trimming_loses_no_value(tmp_path):
    arrays, before = DiskArrays(tmp_path, room=0), _resident_file_bytes()
    with arrays.active(), arrays.trimmed():
        values = [np.arange(4 * MB) + number for number in range(5)]
        del values[2], values[0]  # from the middle and the end of the list of files
        deadline = time.monotonic() + 20
        while _resident_file_bytes() > before + 64 * MB:
            assert time.monotonic() < deadline
    assert [int(each[-1]) - 4 * MB for each in values] == [0, 2, 3]


def test_a_folder_that_is_missing(tmp_path):
    with pytest.raises(SeqfeatError, match=r"cannot spill to .*gone: No such file"):  # noqa: SIM117
        with DiskArrays(tmp_path / "gone", room=0).active():
            np.ones(2 * MB)
