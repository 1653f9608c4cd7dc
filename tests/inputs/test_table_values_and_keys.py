"""A table may hold integers, and may repeat its keys."""

import numpy as np
import pyarrow as pa
import pytest

import seqfeat
from tests.support.files import save, vectors
from tests.support.reference import dense


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64"])
def test_integers_that_are_named(cli, dtype):
    table = (
        "--table",
        save("t.parquet", {"id": [7, 8], "v": vectors(np.array([[1, 0], [1, 1]], dtype))}),
        "--key",
        "id",
    )
    out = cli.pool({"ids": [[7, 8]]}, "-c", "ids", *table, "--vector", "v", "--reduce", "mean")
    np.testing.assert_array_equal(dense(out["ids_mean"]), np.float32([[1, 0.5]]), strict=True)
    assert "pass --vector COL" in cli.refuses(1, {"ids": [[7]]}, "-c", "ids", *table)


@pytest.mark.parametrize("command", ["embed", "pool", "pool --reduce sum,distinct"])
def test_integers_that_float32_rounds(on_device, command):
    table = (
        "--table",
        save("t.parquet", {"id": [7], "views": [2**24 + 1], "price": [0.5]}),
        "--key",
        "id",
        "--vector",
        "views",
    )
    name, *flags = command.split()
    on_device.output(name, {"id": [7]}, "-c", "id", *table, *flags)
    assert "Pass --dtype float64" in on_device.stderr
    assert on_device.output(name, {"id": [7]}, "-c", "id", *table, *flags, "--dtype", "float64")[
        1
    ].to_pylist() == [[2**24 + 1]]
    assert "Warning" not in on_device.stderr


def test_a_glob_takes_integers_only_once_the_key_is_settled(on_cpu):
    flags = ("-c", "id", "--table", save("t.parquet", {"id": [0], "a": [2], "b": [0.5]}), "--vector", "*")
    assert "'id' is int64" in on_cpu.refuses(1, {"id": [0]}, *flags)
    assert on_cpu.output("embed", {"id": [0]}, *flags, "--key", "id")["id_emb"].to_pylist() == [[2, 0.5]]


@pytest.mark.parametrize("kind", [pa.int64(), pa.string()])
@pytest.mark.parametrize("choice", ["first", "last"])
def test_repeated_keys(cli, kind, choice):
    keys = np.random.default_rng(0).integers(300, size=20_000)
    table = save("t.parquet", {"key": pa.array(keys).cast(kind), "v": np.float32(range(len(keys)))})
    rows, flags = {"id": pa.array(range(300)).cast(kind)}, ("-c", "id", "--table", table, "--key", "key")
    wanted = [[np.flatnonzero(keys == key)[0 if choice == "first" else -1]] for key in range(300)]
    assert cli.output("embed", rows, *flags, "--duplicate-keys", choice)["id_emb"].to_pylist() == wanted
    assert "--duplicate-keys first or last" in cli.refuses(1, rows, *flags)


def test_the_other_rows_of_a_key_have_no_edges_and_no_gradient(device):
    table = seqfeat.Table(np.float32([[1], [2], [3]]), [5, 6, 5], duplicate_keys="last")
    assert seqfeat.graph(table, [5, 6], [6, 5], device=device).tolist() == [[0], [3], [2]]
    assert seqfeat.embed_grad(np.array([5]), np.float32([[9]]), table, device=device).tolist() == [
        [0],
        [0],
        [9],
    ]


def test_repeated_keys_need_keys(on_cpu):
    np.save("t.npy", np.ones((1, 1)))
    assert "needs --key" in on_cpu.refuses(
        2, {"id": [0]}, "-c", "id", "--table", "t.npy", "--duplicate-keys", "last"
    )
