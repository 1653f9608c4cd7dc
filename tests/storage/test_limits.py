"""A file that declares too much is refused before that is allocated."""

import gzip
import io
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from numpy.lib import format as npy_format

from seqfeat.storage import limits
from tests.support.files import save, write
from tests.support.tables import refusal


def npy_header(*shape):
    npy_format.write_array_header_1_0(
        sink := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return sink.getvalue()


def npz(data):
    with zipfile.ZipFile(sink := io.BytesIO(), "w") as archive:
        archive.writestr("v.npy", data)
    return sink.getvalue()


DECLARED = {
    "npy shape": (npy_header(10**6, 10**3), "it declares float32[1000000, 1000], and holds 0 bytes"),
    "npz shape": (npz(npy_header(10**6, 10**3)), "it declares float32[1000000, 1000], and holds 0 bytes"),
    "npy width": (npy_header(0, 10**9), "over the limit of 16,777,216"),
    "npy header": (b"\x93NUMPY\x02\0\0\0\0\x7f{", "header of 2,130,706,432 bytes is over the limit"),
    "safetensors header": (b"\0\0\0\x7f\0\0\0\0{}", "is over the limit of 104,857,600"),
    "word2vec width": (b"1 999999999\na \0\0\0\0", "over the limit of 16,777,216"),
    "word2vec count": (b"999999999999 300\na \0\0\0\0", "more than this machine or container has"),
    "word2vec count in text": (b"99999999 2\na 1 2\n", "declares 99,999,999 vectors, and it holds 1"),
    "columns": (b"0.5," * limits.MAX_COLUMNS + b"1\n", "more columns than the limit"),
    "JSON keys": (b"".join(b'{"m": {"%d": 1}}\n' % key for key in range(30_000)), "more different keys"),
}


@pytest.mark.parametrize("case", DECLARED)
def test_declared_sizes(on_cpu, case):
    data, cause = DECLARED[case]
    assert cause in refusal(on_cpu, 1, write("table", data))
    tracemalloc.start()  # now that everything is imported
    try:
        refusal(on_cpu, 1, "table")
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_a_width_in_a_schema(on_cpu):
    save("wide.arrow", {"x": pa.array([], pa.list_(pa.float32(), 2**31 - 1))})
    assert "over the limit" in refusal(on_cpu, 1, "wide.arrow")
    assert "over the limit" in on_cpu.refuses(1, "wide.arrow", "-c", "x")


def test_a_line_that_does_not_end(on_cpu):
    line = b"id,x\n1," + b"7 " * (limits.MAX_LINE_BYTES // 2 + (8 << 20))
    assert "is over the limit of 64 MB" in on_cpu.refuses(1, gzip.compress(line, 1), "-c", "x")


def test_what_users_bring_is_within_the_limits(on_cpu):
    line = b'id,x\n1,"' + str(list(range(10**6))).encode() + b'"\n'
    assert on_cpu.pool(line, "-c", "x")["x_sum"].to_pylist() == [sum(range(10**6))]
    np.savetxt("wide.csv", np.full((2, 2000), 0.5), "%g", ",")
    assert on_cpu.run("inspect", "wide.csv") == 0
    assert "column1999" in on_cpu.stdout
