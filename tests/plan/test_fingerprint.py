"""Every option counts for `--resume` unless it is declared not to, and so does every input file."""

import json
import os
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from seqfeat.options.declare import option
from seqfeat.options.job import JobSpec
from seqfeat.options.run import RunOptions
from seqfeat.plan.fingerprint import job_settings
from tests.support.files import write


class LaterRunOptions(RunOptions):
    seed: int = option("An option whose author did not think of --resume.", default=0)
    verbose: bool = option("An option that changes no result.", default=False, affects_results=False)


def settings(options):
    return job_settings(JobSpec(options, ()))


def test_a_new_run_option_changes_the_fingerprint():
    assert list(settings(LaterRunOptions(seed=1))) == ["--seed"]
    assert settings(LaterRunOptions(seed=1)) != settings(LaterRunOptions(seed=2))


def test_a_new_run_option_does_not_count_at_its_default_or_if_it_affects_no_result():
    assert settings(LaterRunOptions(drop="x", verbose=True)) == settings(RunOptions(drop="x"))


@pytest.mark.parametrize(("nodes", "save_nodes"), [("x.npy", np.save), ("x.npz", np.savez)])
def test_a_graph_of_an_array_file_resumes_until_the_file_changes(on_cpu, nodes, save_nodes):
    flags = ("-o", "out", "--name", "y", "--edges", write("edges.csv", "src,dst\n1,0\n"), "--resume")

    def resume():
        on_cpu.ok(nodes, *flags, "--report", "report.json", command="graph")
        report = json.loads(Path("report.json").read_text())
        return report["parts"], report["parts_skipped"], pq.read_table("out")["y"].to_pylist()

    for value in (2, 3):  # The second file has the size and the time of the first.
        save_nodes(nodes, np.float32([[1], [value]]))
        os.utime(nodes, (0, 0))
        assert resume() == (1, 0, [[value], [0]])
        assert resume() == (0, 1, [[value], [0]])
