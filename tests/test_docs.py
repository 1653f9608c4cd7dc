"""The manual's commands run, and it leaves out no flag or report field."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from seqfeat import cli
from tests.conftest import ROOT

MANUAL = "\n".join(page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))])
EXAMPLES = re.findall(r"```sh\n(seqfeat .*?)```", MANUAL, re.DOTALL)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: re.findall(r"-o (\S+)", example)[-1])
def test_examples(on_cpu, example):
    Path("samples").symlink_to(ROOT / "samples")
    script = f'set -eo pipefail; seqfeat() {{ "$0" -m seqfeat "$@"; }}\n{example}'
    run = subprocess.run(["bash", "-c", script, sys.executable], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert Path(re.findall(r"-o (\S+)", example)[-1]).exists()


def test_every_flag_is_documented():
    options = [option for command in cli.seqfeat.commands.values() for option in command.params]
    flags = [option.opts for option in options if option.opts[0].startswith("-")]
    assert [names for names in flags if not any(re.search(rf"`{name}[ `]", MANUAL) for name in names)] == []


def test_every_report_field_is_documented(on_cpu):
    on_cpu.pool({"x": [1.0]}, "-c", "x")
    report = on_cpu.report
    fields = [*report, *report["stages"], *report["features"][0], *report["results"][0]]
    assert [field for field in fields if f"`{field}`" not in MANUAL] == []
