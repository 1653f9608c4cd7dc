"""What does not fit within `--memory` is spilled, or else refused with the budget that would do."""

import re

import numpy as np
import pyarrow as pa
import pytest

from seqfeat.plan import budget
from tests.support.files import save, vectors

MB = 1 << 20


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
def test_what_does_not_fit_is_spilled(on_cpu, large, job, named):
    command, rows, *flags = job.split()
    on_cpu.output(command, rows, *flags, "--memory", "8MB")
    assert named in on_cpu.report["spilled"][0]["name"]
    on_cpu.output(command, rows, *flags, "--memory", "1GB")
    assert "spilled" not in on_cpu.report


def test_a_format_that_is_read_whole_is_refused_with_the_budget_that_would_do(on_cpu, large):
    np.savez("edges.npz", edge_index=np.zeros((1_200_000, 2), np.int64))
    flags = "table.npy", "--edges", "edges.npz", "--memory"
    message = on_cpu.refuses(1, *flags, "8MB", command="graph")
    assert "the edges of edges.npz" in message
    on_cpu.output("graph", *flags, re.search(r"--memory (\d+MB)", message)[1])


def test_a_mapped_table_is_not_counted(on_cpu, large):
    assert on_cpu.pool(large, "-c", "x", "--table", "table.npy", "--memory", "1MB").num_rows == 1


def test_the_default_is_within_the_container(on_cpu, large, monkeypatch):
    monkeypatch.setattr(budget, "available_memory", lambda: 17 * MB)
    on_cpu.pool(large, "-c", "x", "--table", "table.parquet")
    assert on_cpu.report["spilled"][0]["name"] == "table.parquet"
    assert budget.Budget.of(threads=64, memory=None, columns=1).memory <= 17 * MB / 2


def test_a_budget_with_no_unit(on_cpu):
    assert "2000MB" in on_cpu.refuses(2, {"x": [1.0]}, "-c", "x", "--memory", "2000")


def test_a_row_larger_than_the_budget(on_cpu):
    rows = {"x": pa.ListArray.from_arrays([0, 1, 3_000_000], np.zeros(3_000_000))}
    assert "row 1" in on_cpu.refuses(1, rows, "-c", "x", "--memory", "8MB")


@pytest.mark.parametrize("threads", [1, 4, 16, 128])
@pytest.mark.parametrize("memory", [1 << 20, 512 << 20, 14 << 30])
def test_a_gpu_takes_fewer_chunks_before_it_takes_small_ones(threads, memory):
    large_job = {"columns": 8, "job_bytes": 1 << 40, "is_on_gpu": True}
    on_host = budget.Budget.of(threads, memory, **large_job)
    on_gpu = budget.Budget.of(threads, 1 << 40, **large_job).within(memory)
    for own in (on_host, on_gpu):
        assert min(2, threads) <= own.workers <= threads == own.threads
        assert own.chunk_bytes * own.workers <= min(own.memory, memory // 4, 5 << 30)
        assert own.chunk_bytes >= min(40 << 20, memory // 8)
