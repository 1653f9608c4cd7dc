"""What a `Parcel` brings to a worker is what was packed, in the forms that another process needs."""

import functools
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from seqfeat.spill.store import Store

parcel = pytest.importorskip("seqfeat.run.parcel")


def test_types_paths_locks_and_large_arrays(tmp_path):
    entry = pa.field("element", pa.float32(), nullable=False)
    schema = pa.schema(
        {"v": pa.list_(pa.list_(entry, 2)), "m": pa.map_(pa.string(), pa.int8(), keys_sorted=True)}
    )
    large, lock = np.arange(1 << 18), threading.Lock()
    packed = schema, Path("rows"), lock, functools.cache(lambda: 5), large, pa.array(large + 1)
    with lock:
        sent = parcel.Parcel.pack(Store(tmp_path, fsync=False), packed)
    got = sent.unpack()
    assert (got[0], str(got[0]), got[1]) == (schema, str(schema), Path.cwd() / "rows")
    assert (got[2].locked(), got[3](), got[5]) == (False, 5, packed[5])
    assert np.array_equal(got[4], large)
    assert (len(sent.buffers), sent.pickled.nbytes < 10_000) == (2, True)
