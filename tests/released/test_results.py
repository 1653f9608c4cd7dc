"""On the CPU, commands still give the release's results to the bit, and its reports and inspections.

The commands leave most flags out, so these tests also hold the defaults in place.
"""

import json

import pytest

from tests.released.common import DATA, VARYING, assert_holds, assert_same_output, run, run_and_report, stored

RESULTS, INSPECTIONS, PYTHON = stored("results"), stored("inspections"), stored("python")
GAINED_COLUMNS = {"edge_grad.parquet": ["src", "dst"]}


def assert_same_report(found, released):
    """A field that the release left out, because it did not apply, must still be left out."""
    assert_holds(found, released, VARYING)
    assert found.keys() & PYTHON["run"].keys() == released.keys()
    for now, then in zip(found["features"], released["features"], strict=True):
        assert now.keys() & PYTHON["run"]["features"][0].keys() == then.keys()


@pytest.mark.parametrize("name", RESULTS)
def test_results_and_their_reports(name, inputs):
    case = RESULTS[name]
    report = run_and_report(case["command"])
    for file in case["files"]:
        assert_same_output(file, DATA / "results" / file, GAINED_COLUMNS.get(file, []))
    assert_same_report(report, case["report"])


def test_reports_of_shards_and_folders(inputs):
    for command, released in stored("folder_reports").items():
        assert_same_report(run_and_report(command), released)


@pytest.mark.parametrize("command", INSPECTIONS)
def test_inspect_json(command, inputs, capsys):
    assert run(command) == 0
    assert_holds(json.loads(capsys.readouterr().out), INSPECTIONS[command], ["note", "warnings"])
