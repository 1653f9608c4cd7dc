"""One record in the registry is all that the commands, job files and the planner need of an operation."""

import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import seqfeat
from seqfeat.ops.arith import Arith
from seqfeat.options.arith import ArithOptions
from seqfeat.options.declare import option, required
from seqfeat.options.feature import FeatureOptions
from seqfeat.options.operations import OPERATIONS, Operation, import_object
from tests.support.files import save, write


class SquareOptions(FeatureOptions):
    op = "square"
    table_use = "none"

    column: str = required("The column to square.", "COL")
    notes: str | None = option("A file that must exist.", "PATH", is_path=True)


class Square(Arith):
    def __init__(self, options, scope):
        assert options.notes is None or Path(options.notes).exists()
        x = options.column
        super().__init__(ArithOptions(x=x, y=x, operation="mul", name=options.name or "squared"), scope)


SQUARE = Operation(
    name="square",
    options=f"{__name__}:SquareOptions",
    builder=f"{__name__}:Square",
    shardable=True,
    summary="Square each number.",
    details="Lists keep their lengths.",
    examples=["rows.parquet -o out.parquet --column x"],
)


@pytest.fixture
def rows(on_cpu, monkeypatch):
    """Registers the toy operation, and returns the name of an input for it."""
    monkeypatch.setitem(OPERATIONS, "square", SQUARE)
    return save("job/rows.parquet", {"x": [[1.0, 2.0], [3.0]]})


def test_a_new_operation_runs_in_a_job_and_feeds_another(rows):
    features = [{"op": "square", "column": "x", "write": False}, {"op": "pool", "column": "squared"}]
    seqfeat.Job({"input": rows, "output": "out.parquet", "device": "cpu", "features": features}).run()
    assert pq.read_table("out.parquet")["squared_sum"].to_pylist() == [5, 9]


def test_a_new_operation_has_a_command_with_help(on_cpu, rows):
    assert on_cpu.output("square", rows, "--column", "x")["squared"].to_pylist() == [[1, 4], [9]]
    assert on_cpu.run("--help") == 0
    assert SQUARE.summary in on_cpu.stdout
    assert on_cpu.run("square", "--help") == 0
    for text in (SQUARE.details, f"seqfeat square {SQUARE.examples[0]}", "The column to square."):
        assert text in on_cpu.stdout


def test_the_paths_of_a_new_operation_are_relative_to_its_job_file(on_cpu, rows):
    write("job/notes.txt", "")
    job = write("job/job.toml", '[[features]]\nop = "square"\ncolumn = "x"\nnotes = "notes.txt"\n')
    on_cpu.ok(job, rows, "-o", "out.parquet", command="run")


def test_the_record_decides_whether_it_can_be_sharded(on_cpu, rows, monkeypatch):
    flags = ("--column", "x", "--shard", "0/1")
    on_cpu.ok(rows, "-o", "out/", *flags, command="square")
    monkeypatch.setitem(OPERATIONS, "square", SQUARE._replace(shardable=False))
    assert "square needs all rows at once" in on_cpu.refuses(2, rows, *flags, output="no/", command="square")


@pytest.mark.parametrize("name", OPERATIONS)
def test_each_record_names_code_that_exists(name):
    assert OPERATIONS[name].options_class.op == name
    assert callable(import_object(OPERATIONS[name].builder))
    function = name.replace("-", "_")
    assert getattr(seqfeat, function).__name__ == function


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_listing_the_operations_imports_none_of_them(flag):
    script = f"import sys; from seqfeat import cli; cli.run([{flag!r}]); print(*sys.modules, file=sys.stderr)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.split()
    heavy = ("numpy", "pyarrow", "seqfeat.ops", "seqfeat.plan", "seqfeat.options.")
    assert [name for name in modules if name.startswith(heavy)] == ["seqfeat.options.operations"]
