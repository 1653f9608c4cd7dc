"""What streams does so within `--memory`, and what cannot is refused before it is loaded."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from seqfeat.stream import budget
from tests.support.files import save, vectors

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


@pytest.fixture
def large(on_cpu):
    """Each takes over 16 MB in memory."""
    count = 1_200_000
    matrix = np.zeros((count, 4), np.float32)
    np.save("table.npy", matrix)
    save("table.parquet", {"vector": vectors(matrix)})
    save("edges.parquet", {"src": np.arange(count), "dst": np.arange(count)})
    save("events.parquet", {"user": np.arange(count), "time": np.arange(count), "x": np.zeros(count)})
    return save("rows.parquet", {"user": [1], "time": [5], "x": [[0]]})


@pytest.mark.parametrize(
    ("job", "named"),
    [
        ("pool rows.parquet -c x --table table.parquet", "table.parquet"),
        ("pool rows.parquet -c x --events events.parquet --by user --time time", "events"),
        ("graph table.npy --edges edges.parquet", "edges.parquet"),
    ],
)
def test_what_must_be_held_is_refused_with_the_budget_that_would_do(on_cpu, large, job, named):
    command, rows, *flags = job.split()
    message = on_cpu.refuses(1, rows, *flags, "--memory", "8MB", command=command)
    assert named in message
    on_cpu.output(command, rows, *flags, "--memory", re.search(r"--memory (\d+MB)", message)[1])


def test_a_mapped_table_is_not_counted(on_cpu, large):
    assert on_cpu.pool(large, "-c", "x", "--table", "table.npy", "--memory", "1MB").num_rows == 1


def test_the_default_is_within_the_container(on_cpu, large, monkeypatch):
    monkeypatch.setattr(budget, "available_memory", lambda: 17 * MB)
    assert "only 17" in on_cpu.refuses(1, large, "-c", "x", "--table", "table.parquet")
    assert budget.Budget.of(threads=64, memory=None, columns=1).memory <= 17 * MB / 2


def test_a_budget_with_no_unit(on_cpu):
    assert "2000MB" in on_cpu.refuses(2, {"x": [1.0]}, "-c", "x", "--memory", "2000")


def test_a_row_larger_than_the_budget(on_cpu):
    rows = {"x": pa.ListArray.from_arrays([0, 1, 3_000_000], np.zeros(3_000_000))}
    assert "row 1" in on_cpu.refuses(1, rows, "-c", "x", "--memory", "8MB")
