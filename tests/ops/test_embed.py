"""`embed` looks up the vector of each id, and `embed-grad` gives its gradient for the table."""

from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest

from tests.support.decoders import each_decoder
from tests.support.files import save, vectors
from tests.support.reference import dense

TABLE = ("--table", "table.npy")
A, B, C, ZERO = [1, -2], [3, -6], [5, 7], [0, 0]


@pytest.fixture(autouse=True)
def table(on_cpu):
    np.save("table.npy", np.array([A, B, C], np.float32))


def embedded(cli, ids, *flags, table=TABLE):
    return cli.output("embed", {"x": ids}, "-c", "x", *table, *flags)["x_emb"]


def test_an_id_gives_a_dense_column(cli):
    result = embedded(cli, [2, None, 0, 9, -1])
    assert result.to_pylist() == [C, ZERO, A, ZERO, ZERO]
    assert result.type.list_size == 2
    assert cli.counts() == (4, 2, 3)


def test_a_list_gives_a_list_as_long(cli):
    result = embedded(cli, [[1, 1, 0], [], None, [None, 9, 2]])
    assert result.to_pylist() == [[B, B, A], [], [], [ZERO, ZERO, C]]
    assert cli.counts() == (5, 1, 2)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--last 2", [[B, C], [A], [], [ZERO, B]]),
        ("--last 2 --pad", [B + C, A + ZERO, ZERO + ZERO, ZERO + B]),
    ],
)
def test_last_and_pad(cli, flags, expected):
    assert embedded(cli, [[0, 1, 2], [0], None, [2, None, 1]], *flags.split()).to_pylist() == expected


def test_padding_counts_from_the_start_index(cli):
    flags = ("--start-index", 100, "--padding-idx", 1)
    assert embedded(cli, [[100, 101, 102, 1, 103]], *flags).to_pylist() == [[A, ZERO, C, ZERO, ZERO]]
    assert cli.counts() == (4, 2, 0)

    rows = {"x": [100, 101, 102, 1, 100], "g": vectors(np.float32([A, B, C, A, B]))}
    out = cli.output("embed-grad", rows, "-c", "x", "--grad", "g", *TABLE, *flags)
    assert out.to_pydict() == {"grad": [[4, -8], ZERO, C]}
    assert cli.counts() == (4, 1, 2)


def test_shards_add_up_to_the_whole(cli):
    ids = [2, 0, 1, 1, 7]
    np.save("low.npy", np.float32([A]))
    np.save("high.npy", np.float32([B, C]))
    low = dense(embedded(cli, ids, table=("--table", "low.npy")))
    high = dense(embedded(cli, ids, table=("--table", "high.npy", "--start-index", 1)))
    assert (low + high).tolist() == embedded(cli, ids).to_pylist()


@pytest.mark.parametrize(
    "keys",
    [
        pa.array(["007", "", "é"]),
        pa.array([2**64 - 1, 2**53 + 1, 4], pa.uint64()),
        pa.array([-5, 9, 4], "int8"),
    ],
)
def test_keyed_tables(cli, keys):
    keyed = (
        "--table",
        save("table.parquet", {"id": keys, "v": vectors(np.float32([A, B, C]))}),
        "--key",
        "id",
    )
    ids = keys.take([2, None, 0, 2])
    assert embedded(cli, ids, table=keyed).to_pylist() == [C, ZERO, A, C]

    rows = {"x": ids, "g": vectors(np.float32([A, B, C, B]))}
    out = cli.output("embed-grad", rows, "-c", "x", "--grad", "g", *keyed)
    assert out["id"].chunk(0).equals(keys)
    assert out["grad"].to_pylist() == [C, ZERO, [4, -8]]


def test_values_pass_through_untouched(cli):
    values = np.float32([[nan, inf], [-inf, -0.0], [1e-45, 3.4e38]])
    np.save("table.npy", values)
    assert dense(embedded(cli, [0, 1, 2])).tobytes() == values.tobytes()


def test_several_columns_and_what_is_kept(cli):
    rows = {"user": [7, 8], "item": [0, 1], "shown": [2, 2], "history": [[1], [2, 0]]}
    out = cli.output("embed", rows, "-c", "history", "-c", "item", "-c", "shown", *TABLE)
    assert out.to_pydict() == {
        **{name: rows[name] for name in ("user", "item", "shown")},
        "history_emb": [[B], [C, A]],
        "item_emb": [A, B],
        "shown_emb": [C, C],
    }
    assert [result["offset"] for result in cli.report["results"]] == [None, 0, 2]


@pytest.mark.parametrize("ids", [pa.nulls(2), pa.array([[None], []]), pa.array([], pa.list_(pa.int64()))])
@pytest.mark.parametrize("flags", [(), ("--last", 3, "--pad")])
def test_no_ids_at_all(cli, ids, flags):
    result = embedded(cli, ids, *flags)
    assert len(result) == len(ids)
    assert not any(np.any(row) for row in result.to_pylist())
    assert cli.counts() == (0, 0, len(ids))


@each_decoder
def test_a_matrix_takes_only_padded_lists(on_cpu):
    rows = save("rows.parquet", {"x": [[0, 1], [2]]})
    assert "--last N --pad" in on_cpu.refuses(2, rows, "-c", "x", *TABLE, command="embed", output="out.npy")
    on_cpu.ok(rows, "-o", "out.npy", "-c", "x", *TABLE, "--last", 2, "--pad", command="embed")
    assert np.load("out.npy").tolist() == [A + B, C + ZERO]


@each_decoder
def test_chunks_allow_for_the_vectors_that_they_grow_into(on_cpu):
    np.save("table.npy", np.ones((3, 256), np.float32))
    rows = save("rows.parquet", {"x": [[0] * 20] * 500})
    on_cpu.output("embed", rows, "-c", "x", *TABLE, "--memory", "4MB", "--threads", 1)
    metadata = pa.parquet.read_metadata("out.parquet")
    assert (
        max(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups)) < 2 << 20
    )


@pytest.mark.parametrize(
    ("ids", "grad", "flags"),
    [
        ([[0, 2, 0], [], [None, 9]], [[A, C, B], [], [C, C]], ""),
        ([[0, 2, 0], None, [None, 9]], [A + C + B, None, C + C], ""),
        ([[1, 0, 2], [0]], [[A, C], [B]], "--last 2"),
        ([[1, 0, 2], [0]], [A + C, B + C], "--last 2 --pad"),
    ],
)
def test_the_gradient_has_the_shape_of_the_result(cli, ids, grad, flags):
    out = cli.output("embed-grad", {"x": ids, "g": grad}, "-c", "x", "--grad", "g", *TABLE, *flags.split())
    assert out["grad"].to_pylist() == [[4, -8], ZERO, C]


def test_a_gradient_of_nan_stays_in_its_row(cli):
    rows = {"x": [0, 1, 1, 9], "g": vectors(np.float32([[nan, 1], [inf, inf], [1, -inf], [nan, nan]]))}
    out = cli.output("embed-grad", rows, "-c", "x", "--grad", "g", *TABLE)
    np.testing.assert_array_equal(dense(out["grad"]), [[nan, 1], [inf, nan], ZERO])


def test_the_gradient_is_one_running_sum_whatever_the_chunks(cli):
    rng = np.random.default_rng(0)
    ids = (40 * rng.random(6000) ** 4).astype(np.int64)
    grad = rng.standard_normal((len(ids), 70)) * 10.0 ** rng.integers(-8, 8, (len(ids), 1))
    np.save("table.npy", np.zeros((40, 70)))
    expected = np.zeros((40, 70))
    np.add.at(expected, ids, grad)  # in order
    for part, rows in enumerate(np.split(np.arange(len(ids)), [1000, 1001])):
        save(f"in/{part}.parquet", {"x": ids[rows], "g": vectors(grad[rows])}, row_group_size=700)
    for budget in [(), ("--memory", "600KB", "--threads", 3), ("--memory", "2MB", "--threads", 1)]:
        out = cli.output("embed-grad", "in", "-c", "x", "--grad", "g", *TABLE, *budget)
        assert dense(out["grad"]).tobytes() == expected.tobytes()


def test_no_rows_give_a_gradient_of_zeros(cli):
    rows = {"x": pa.array([], pa.int64()), "g": pa.array([], pa.list_(pa.float32()))}
    assert cli.output("embed-grad", rows, "-c", "x", "--grad", "g", *TABLE)["grad"].to_pylist() == [ZERO] * 3


@pytest.mark.parametrize("command", ["embed", "embed-grad"])
def test_an_unknown_id_can_be_an_error(cli, command):
    rows = {"x": [[0], [], [77, 1, 9]], "g": [[A], [], [A, A]]}
    flags = ("-c", "x", *TABLE, "--unknown", "error", "--last", 2, *("--grad", "g") * (command != "embed"))
    message = cli.refuses(1, rows, *flags, command=command)
    assert "rows.parquet, column 'x', row 2: id 9 is not in table.npy" in message


@each_decoder
@pytest.mark.parametrize(
    ("ids", "grad", "cause"),
    [
        ([[0], [1, 2]], [[A], [B]], "the gradient has 2 values, but embed's result has 2 x 2"),
        ([[0], [1]], [[A], [[1, 2, 3]]], "a vector has 3 values, but the width is 2"),
        ([0, 1], [A, A + B], "the gradient has 4 values, but embed's result has 1 x 2"),
        ([0, 1], [A, [1]], "1 numbers do not divide into vectors of width 2"),
        ([0, 1], [A, None], "the gradient has 0 values"),
        ([[0], [1]], [[A], [None]], "a null stands where a value is needed"),
    ],
)
def test_a_gradient_of_the_wrong_shape(on_cpu, ids, grad, cause):
    message = on_cpu.refuses(1, {"x": ids, "g": grad}, "-c", "x", "--grad", "g", *TABLE, command="embed-grad")
    assert f"rows.parquet, column 'g', row 1: {cause}" in message


def test_wrong_calls(on_cpu):
    rows = {"x": [0]}
    assert "--pad needs --last" in on_cpu.refuses(2, rows, "-c", "x", *TABLE, "--pad", command="embed")
    assert "--table" in on_cpu.refuses(2, rows, "-c", "x", command="embed")
