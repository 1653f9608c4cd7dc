"""The names in `seqfeat.__all__` can still be called, caught and read as they were at the release."""

import builtins
import pickle
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from tests.released.common import (
    VARYING,
    assert_holds,
    describe_parameters,
    member_kind,
    stored,
    without_folder,
)

PYTHON = stored("python")


def test_no_name_is_gone():
    assert set(PYTHON["names"]) <= set(seqfeat.__all__)
    assert isinstance(seqfeat.__version__, str)


@pytest.mark.parametrize("name", PYTHON["functions"])
def test_signatures_only_gain_optional_parameters(name):
    released, found = PYTHON["functions"][name], describe_parameters(attrgetter(name)(seqfeat))
    # A parameter that was required may gain a default, which no call that worked can notice.
    kept = [
        (each, [kind, released[each][1] and default])
        for each, (kind, default) in found.items()
        if each in released
    ]
    assert kept == list(released.items())
    positional = [each for each, (kind, _) in released.items() if kind.startswith("POSITIONAL")]
    assert list(found)[: len(positional)] == positional
    for added in found.keys() - released.keys():
        kind, default = found[added]
        assert default is not None or kind.startswith("VAR_"), added


@pytest.mark.parametrize("name", PYTHON["members"])
def test_members_keep_their_kind(name):
    owner, member = name.split(".")
    assert member_kind(getattr(seqfeat, owner), member) == PYTHON["members"][name]


@pytest.mark.parametrize("name", PYTHON["exceptions"])
def test_exceptions_keep_their_bases_and_exit_statuses(name):
    released, found = PYTHON["exceptions"][name], getattr(seqfeat, name)
    for base in released["bases"]:
        assert issubclass(found, getattr(builtins, base, None) or getattr(seqfeat, base))
    for other in PYTHON["exceptions"].keys() - {name, *released["bases"]}:
        assert not issubclass(found, getattr(seqfeat, other))
    assert getattr(found("why"), "exit_status", None) == released["exit_status"]


@pytest.fixture
def job(inputs):
    return seqfeat.Job.from_file("job.toml", {"output": "python.parquet", "device": "cpu", "threads": 2})


def attributes(value, released):
    """Returns the attributes that the release's value had, as JSON data."""
    found = {name: getattr(value, name) for name in released}
    for name in found.keys() & {"features", "results"}:
        found[name] = [attributes(each, released[name][0]) for each in found[name]]
    return found


def test_run_gives_the_released_fields(job):
    """Fields that do not apply are None, among them those that only a GPU or a cluster fills."""
    assert_holds(without_folder(attributes(job.run(), PYTHON["run"])), PYTHON["run"], VARYING)


def test_dry_run_gives_the_released_fields(job):
    plan = job.dry_run()
    found = attributes(plan, PYTHON["dry_run"])
    assert list(plan[: len(found)]) == list(found.values())
    found["schema"] = [[field.name, str(field.type)] for field in plan.schema]
    assert_holds(found, PYTHON["dry_run"], ["bytes", "warnings"])


def test_pickled_tables_and_jobs_still_load():
    """0.4.0 pickled [[1, 2], [3, 4]] as tables from id 5 and by keys a and b, and a job that pools x."""
    objects = pickle.loads((Path(__file__).parents[1] / "data/released/objects.pickle").read_bytes())
    assert seqfeat.embed([6], objects["positional"]).to_pylist() == [[3, 4]]
    assert seqfeat.embed(["a"], objects["keyed"]).to_pylist() == [[1, 2]]
    assert objects["job"].transform(pa.table({"x": [[1.0, 2.0]]})).to_pydict() == {"x_sum": [3]}


def test_a_pickled_job_keeps_its_tables_graph(on_cpu):
    """0.4.0 pickled a job that looks x up in table.npy, after one hop over edges.csv."""
    job = pickle.loads((Path(__file__).parents[1] / "data/released/job_with_graph.pickle").read_bytes())
    np.save("table.npy", np.float32([[1, 2], [3, 4]]))
    Path("edges.csv").write_text("src,dst\n0,1\n")
    assert job.transform(pa.table({"x": [0, 1]}))["x_emb"].to_pylist() == [[0, 0], [1, 2]]
