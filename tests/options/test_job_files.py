"""Job files are read as people save them, and `--set` changes their keys."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.support.decoders import each_decoder
from tests.support.files import DATA, save, vectors
from tests.support.jobs import POOL, A, B, C, job, refused, run, save_job_inputs


@pytest.fixture(autouse=True)
def inputs(on_cpu):
    save_job_inputs()


@each_decoder
def test_set_takes_sections_and_bare_lists_and_removes_keys(on_cpu):
    settings = [
        'tables.items.graph={edges="job/edges.parquet"}',
        "features.0.reduce=[min, max]",
        "features.0.name=",
    ]
    out = run(on_cpu, job(POOL), *(f"--set={setting}" for setting in settings), "--keep", "user")
    assert out == {"user": [1, 2], "ids_min": [[1, -6], B], "ids_max": [[3, -2], B]}


@each_decoder
def test_set(on_cpu):
    save("other.parquet", {"id": [20, 30], "v": vectors(np.float32([C, A]))})
    settings = [
        "tables.items.path=other.parquet",
        "features.taste.last=1",
        'features.0.reduce=["min", "max"]',
    ]
    settings += ["features.0.name=2024", "keep=user", "features.0.count=true", "features.0.empty=nan"]
    out = run(on_cpu, job(POOL), *(f"--set={setting}" for setting in settings))
    assert out == {"user": [1, 2], "2024_min": [C, A], "2024_max": [C, A], "2024_count": [1, 1]}


@each_decoder
def test_a_folder_with_glob_characters_and_a_file_saved_on_windows(on_cpu):
    text = (
        Path(job(POOL)).read_text().replace("rows.parquet", "row*.parquet").replace("out.parquet", "out.v2/")
    )
    Path("job/job.toml").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    Path("job").rename("[a]")
    on_cpu.ok("[a]/job.toml", command="run")
    assert pq.read_table("[a]/out.v2")["taste"].to_pylist() == [[4, -8], C]


@each_decoder
def test_version_1_keeps_opening(on_cpu):
    """This file is as version 1 was released. It must never be edited."""
    file = DATA / "job_version_1.toml"
    Path("job/job.toml").write_text(file.read_text())
    assert run(on_cpu, "job/job.toml") == {
        "user": [1, 2],
        "gap_mean": [[0, 0], [-4, -10]],
        "gap_count": [2, 1],
    }


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("version=2", "reads job files of version 1, not"),
        ("ouput=x", "Did you mean 'output'?"),
        ("last", "Write KEY=VALUE"),
        ("features.tase.last=1", "Did you mean 'taste'?"),
        ("features.last=1", "features.NAME.KEY"),
        ("tables.item.key=id", "Did you mean 'items'?"),
        ("features.0.last=many", "must be a whole number, not 'many'"),
    ],
)
def test_a_wrong_set(on_cpu, setting, cause):
    assert cause in refused(on_cpu, 2, job(POOL), "--set", setting)
