"""After `--warm` on a sample, a job on large files compiles nothing."""

import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from seqfeat.jit import loader
from tests.support import spilling
from tests.support.cli import SEQFEAT
from tests.support.files import save, snapshot, write


def in_a_new_process(cli, *words, cache="cache"):
    environment = os.environ | {"SEQFEAT_CACHE_DIR": cache}
    command = [*SEQFEAT, *words, "--device", cli.device]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_sample_warms_the_cache_for_large_files(on_device):
    ids = np.random.default_rng(0).integers(1 << 40, size=1_500_000)
    lists = pa.ListArray.from_arrays(np.arange(0, len(ids) + 1, 10, dtype=np.int32), ids)
    save("large.parquet", {"ids": lists}, use_dictionary=False)
    save("sample.parquet", {"ids": lists[:3]})
    np.save("table.npy", np.ones((100, 8), np.float32))
    flags = "-o", "out.parquet", "-c", "ids", "--table", "table.npy", "--hash", "spark"
    said = in_a_new_process(on_device, "pool", "sample.parquet", *flags, "--warm").stderr
    entries = sorted(Path("cache").iterdir())
    assert said == f"Compiled {len(entries)} kernels into cache, and found 0 there.\n"
    assert not Path("out.parquet").exists()
    assert in_a_new_process(on_device, "pool", "large.parquet", *flags, "--memory", "16MB").returncode == 0
    assert sorted(Path("cache").iterdir()) == entries


@pytest.mark.parametrize("job", spilling.JOBS)
def test_every_kind_of_job_is_warmed_and_writes_nothing(on_device, job):
    spilling.save_inputs()
    before, (command, *words) = snapshot(), spilling.JOBS[job].split()
    on_device.ok(
        *words, "-o", "out", "--report", "report.json", "--cluster", "local", "--warm", command=command
    )
    assert re.match(r"Compiled \d+ kernels? into", on_device.stderr)
    assert snapshot() == before


# A graph is left out, because the width of its slices depends on its size.
@pytest.mark.parametrize("job", ["log", "embed-grad"])
def test_a_job_that_spills_needs_no_other_kernels(on_cpu, job, monkeypatch):
    spilling.save_inputs()
    spilling.shrink_limits(monkeypatch)
    (command, *words), asked, get = spilling.JOBS[job].split(), set(), loader._loaded.get
    monkeypatch.setattr(loader._loaded, "get", lambda key, load: asked.add(key) or get(key, load))
    on_cpu.ok(*words, "-o", "out", "--warm", command=command)
    warmed = set(asked)
    on_cpu.ok(*words, "-o", "out", "--memory", "16KB", "--spill", "spill", command=command)
    assert "spilled" in on_cpu.stderr
    assert asked - warmed == set()


def test_a_cache_that_cannot_be_written_is_an_error(on_cpu):
    words = "pool", save("rows.parquet", {"x": [[1.0]]}), "-o", "out", "-c", "x", "--warm"
    ended = in_a_new_process(on_cpu, *words, cache=str(write("file", "in the way")))
    assert (ended.returncode, "cannot write the kernel cache file" in ended.stderr) == (1, True)
