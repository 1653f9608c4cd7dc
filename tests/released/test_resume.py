"""`--resume` still goes on from the output folders that the release wrote.

A folder's record holds digests of the job's options, and of its files' sizes and modification times. If later
code digests any of them differently, a user's nightly job is refused or computes everything again.
"""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

from tests.released.common import DATA, assert_same_output, run, run_and_report, stored

FOLDERS = stored("folders")
ROW_WISE = [name for name in FOLDERS if name.startswith(("pool", "arith")) or name in ("embed", "job")]

pytestmark = pytest.mark.usefixtures("inputs")


def restore(name):
    """Unpacks a folder, gives its parts their times back, and returns the command that resumes it."""
    with zipfile.ZipFile(DATA / "folders.zip") as archive:
        archive.extractall(members=[file for file in archive.namelist() if file.startswith(f"{name}/")])
    for part, time in FOLDERS[name]["parts"].items():
        os.utime(part, ns=(time, time))
    return f"{FOLDERS[name]['command']} --resume"


def snapshot(folder):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {str(file): (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def assert_nothing_to_do(name, flags):
    command, before = restore(name), snapshot(name)
    assert run(f"{command} {flags} --report report.json") == 0
    report = json.loads(Path("report.json").read_text())
    assert (report["rows"], report["parts"], report["complete"]) == (0, 0, True)
    assert report["parts_skipped"] == len(FOLDERS[name]["parts"])
    assert snapshot(name) == before


@pytest.mark.parametrize("name", FOLDERS)
def test_a_finished_folder_is_left_as_it_is(name):
    assert_nothing_to_do(name, "--device cpu")


@pytest.mark.parametrize("name", FOLDERS)
def test_options_that_change_no_result_do_not_count(name):
    flags = "--device auto --threads 3 --memory 1GB --gpu-memory 1GB --fsync --quiet --debug --overwrite"
    assert_nothing_to_do(name, flags)


def test_a_default_that_is_spelt_out_does_not_count():
    flags = "--device cpu --reduce sum --unknown skip --empty 0 --start-index 0 --compression none"
    assert_nothing_to_do("pool-defaults", flags)


@pytest.mark.parametrize("name", ROW_WISE)
def test_only_a_missing_part_is_computed(name):
    command, (kept, lost) = restore(name), FOLDERS[name]["parts"]
    shutil.move(lost, "lost.parquet")
    before = snapshot(name)[kept]
    report = run_and_report(command)
    assert (report["parts"], report["parts_skipped"], report["complete"]) == (1, 1, True)
    assert snapshot(name)[kept] == before
    assert_same_output(lost, "lost.parquet")
    assert Path(name, "_SUCCESS").exists()
    assert run_and_report(command)["parts"] == 0


@pytest.mark.parametrize("name", FOLDERS)
def test_another_job_is_refused(name, capsys):
    """This shows that the record is compared with the job, and is not merely found."""
    command, before = restore(name), snapshot(name)
    change = "--keep day" if "--compression" in command else "--compression zstd"
    assert run(f"{command} {change} --device cpu") == 2
    assert "--overwrite" in capsys.readouterr().err
    assert snapshot(name) == before
