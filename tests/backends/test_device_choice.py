"""`--device auto` tries the GPU only for large jobs, and only `auto` may fall back to the CPU."""

import pyarrow as pa

from seqfeat.backends import devices
from tests.support.files import save

ROWS = pa.table({"id": [7, 8], "x": [[[1.0, 2.0], [3.0, 4.0]], []]})


def test_cuda_never_falls_back_but_auto_does_and_says_so(on_cpu, monkeypatch):
    monkeypatch.setattr(devices, "driver_cuda_version", lambda: 11)
    monkeypatch.setattr(devices, "GPU_WORTHY_VALUES_PER_THREAD", 0)
    assert "cannot use a GPU" in on_cpu.refuses(1, ROWS, "-c", "x", "--device", "cuda")
    assert on_cpu.pool(ROWS, "-c", "x", "--device", "auto")["x_sum"].to_pylist() == [[4, 6], [0, 0]]
    assert "Warning: ran on the CPU" in on_cpu.stderr


def test_auto_counts_the_search_for_keys(on_cpu, monkeypatch):
    monkeypatch.setattr(devices, "driver_cuda_version", lambda: 11)
    monkeypatch.setattr(devices, "GPU_WORTHY_VALUES_PER_THREAD", 50)
    save("table.parquet", {"id": [0], "vector": [[1.0]]})
    flags = ("-c", "x", "--table", "table.parquet", "--device", "auto", "--threads", 1)
    for key, tries_the_gpu in (("none", False), ("id", True)):
        on_cpu.pool({"x": [[0, 0]]}, *flags, "--key", key)
        assert ("ran on the CPU" in on_cpu.stderr) == tries_the_gpu
