"""The bundled samples match their generator, and the demo runs on them."""

import runpy
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from seqfeat.bundled import bundled
from seqfeat.commands.demo import STEPS
from seqfeat.options.operations import OPERATIONS
from tests.support.reference import dense

SAMPLES = bundled("samples")


def test_the_generator_makes_the_bundled_files(tmp_path):
    runpy.run_path(str(SAMPLES / "generate.py"))["generate"](tmp_path)
    names = {path.name for path in SAMPLES.iterdir() if path.suffix in (".parquet", ".npy", ".csv", ".jsonl")}
    assert {path.name for path in tmp_path.iterdir()} == names
    for name in names:
        read = pq.read_table if name.endswith(".parquet") else Path.read_bytes
        assert read(tmp_path / name) == read(SAMPLES / name), name


def test_pooled_histories_show_each_users_favourite(on_cpu):
    table = ("--table", SAMPLES / "items.parquet", "--key", "item_id")
    out = on_cpu.pool(SAMPLES / "users.parquet", "-c", "history", *table)
    guesses = np.array(["outdoor", "kitchen", "books", "toys"])[dense(out["history_sum"]).argmax(axis=1)]
    assert np.mean(guesses == out["favourite"].to_pylist()) > 0.85


def test_demo(cli):
    assert cli.run("demo", "--device", cli.device) == 0, cli.stderr
    assert cli.stdout.count("$ seqfeat ") == len(STEPS)
    assert {command.split()[0] for command in STEPS.values()} == {*OPERATIONS, "run"}
    assert "1 47.00 80.00 33.00" in " ".join(cli.stdout.split())
    assert not list(Path().iterdir())
