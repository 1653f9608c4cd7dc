"""The help shows examples and common flags first and every flag once, and a shell can complete them."""

import os
import re
import shutil
import subprocess
import sys

import click
import pytest

from seqfeat.commands import load_command
from seqfeat.options.operations import OPERATIONS


@pytest.mark.parametrize("name", [*OPERATIONS, "run", "inspect"])
def test_help(on_cpu, name):
    assert on_cpu.run(name, "--help") == 0
    headings = re.findall(r"^(\w[\w ]*):$", on_cpu.stdout, re.MULTILINE)
    assert (headings[:2], headings[-1]) == (["Examples", "Common flags"], "Messages")
    shown = re.findall(r"^  (?:-\w, )?(--[\w-]+)", on_cpu.stdout, re.MULTILINE)
    declared = [each.opts[-1] for each in load_command(name).params if isinstance(each, click.Option)]
    assert sorted(shown) == sorted([*declared, "--help"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("gr", ["plain,graph", "plain,graph-grad"]),
        ("pool rows --red", ["plain,--reduce"]),
        ("pool rows --reduce mean,ma", ["plain,mean,max", "plain,mean,matches"]),
        ("pool rows --last 1 --last 2 --device c", ["plain,cpu", "plain,cuda"]),
        ("graph nodes --edges e", ["file,e"]),
        ("run j", ["file,j"]),
    ],
)
def test_completions(on_cpu, monkeypatch, line, expected):
    monkeypatch.setenv("_SEQFEAT_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"seqfeat {line}")
    monkeypatch.setenv("COMP_CWORD", str(len(line.split())))
    assert (on_cpu.run(), on_cpu.stdout.split()) == (0, expected)


@pytest.mark.skipif(not shutil.which("seqfeat", path=os.path.dirname(sys.executable)), reason="not installed")  # noqa: PTH120
def test_the_script_works_in_bash():
    script = """
        eval "$(seqfeat completion bash)"
        COMP_WORDS=(seqfeat pool --overw) COMP_CWORD=2
        _seqfeat_completion seqfeat
        echo "${COMPREPLY[@]}"
    """
    environment = os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}  # noqa: PTH120
    assert (
        subprocess.run(["bash", "-c", script], env=environment, capture_output=True).stdout
        == b"--overwrite\n"
    )
