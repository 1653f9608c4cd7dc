"""Jobs on very large, very many or very wide files stay within their memory and file descriptors."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.files import save

MB = 1 << 20
# Prints the peak of its own memory, which unlike ru_maxrss is not inherited from the test's process.
MEASURED = """
import sys
from seqfeat import cli
assert cli.run(sys.argv[1:]) == 0
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def peak(*arguments):
    command = [sys.executable, "-c", MEASURED, "pool", *map(str, arguments), "--overwrite", "--device", "cpu"]
    return int(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout) << 10


@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="needs /proc")
def test_one_giant_row_group(on_cpu):
    def save_rows(name, rows):
        ids = np.random.default_rng(0).integers(1000, size=rows * 20)
        lists = pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32) * 20, ids)
        return save(name, {"ids": lists}, row_group_size=rows, use_dictionary=False, compression="none"), ids

    np.save("table.npy", np.arange(1000, dtype=np.float32)[:, None].repeat(64, 1))
    flags = ("-o", "out.npy", "-c", "ids", "--table", "table.npy", "--memory", "32MB", "--threads", 2)
    tiny = save_rows("tiny.parquet", 10)[0]
    giant, ids = save_rows("giant.parquet", 1_000_000)  # 160 MB in, 256 MB out
    peak(giant, *flags)  # fills the kernel cache
    idle = peak(tiny, *flags)
    assert peak(giant, *flags) - idle < 80 * MB
    assert np.array_equal(np.load("out.npy", mmap_mode="r")[:, 63], ids.reshape(-1, 20).sum(1))


def test_thousands_of_tiny_files_with_few_descriptors(on_cpu):
    resource = pytest.importorskip("resource")
    for number in range(2000):
        save(f"in/{number}.parquet", {"x": [[float(number), 1]]})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    try:
        on_cpu.ok("in", "-o", "out", "-c", "x")
        merged = on_cpu.pool("out", "-c", "x_sum")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert merged["x_sum_sum"].to_pylist() == list(range(1, 2001))
    assert pq.ParquetFile("out.parquet").num_row_groups == 1


def test_300_slots_in_a_small_budget(cli):
    np.save("table.npy", np.arange(300, dtype=np.float32)[:, None].repeat(9, 1))
    rows = {f"slot_{slot}": [[slot] * (row % 3) for row in range(200)] for slot in range(300)}
    out = cli.pool(rows, "-c", "slot_*", "--table", "table.npy", "--memory", "2MB")
    assert pq.ParquetFile("out.parquet").num_row_groups > 1
    for slot in range(300):
        assert out[f"slot_{slot}_sum"].to_pylist() == [[slot * (row % 3)] * 9 for row in range(200)]
