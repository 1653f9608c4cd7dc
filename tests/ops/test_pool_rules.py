"""Each rule of `pool` is checked on numbers small enough to work out by hand."""

from decimal import Decimal
from math import inf, log, nan, sqrt

import numpy as np
import pyarrow as pa
import pytest

from tests.support.decoders import each_decoder
from tests.support.files import save
from tests.support.reference import EVERY_REDUCER, REDUCERS, dense

TABLE = ("--table", "table.npy")
FLOATS = pa.list_(pa.float32())


@pytest.fixture(autouse=True)
def table(on_cpu):
    np.save("table.npy", np.array([[1, -2], [3, -6], [5, -1], [7, -7]], np.float32))


def assert_rows(column, expected):
    np.testing.assert_allclose(dense(column), np.reshape(expected, (len(expected), -1)), rtol=1e-6)


def test_every_reducer(cli):
    out = cli.pool({"x": [[1, 0], [], None]}, "-c", "x", *TABLE, *EVERY_REDUCER, "--empty", 9, "--count")
    wanted = [[4, -8], [2, -4], [4 / sqrt(2), -8 / sqrt(2)], [3, -2], [1, -6], [3, -6], [1, -2], [1, 2]]
    for reducer, first_row in zip(REDUCERS, wanted, strict=True):
        assert_rows(out[f"x_{reducer}"], [first_row, [9, 9], [9, 9]])
    assert out["x_count"].to_pylist() == [2, 0, 0]
    assert cli.report["features"] == [
        {"column": "x", "ids": 2, "unknown_ids": 0, "empty_rows": 2, "op": "pool"}
    ]


@each_decoder
def test_weights(cli):
    rows = {"x": [[0, 1], [0, 1]], "w": pa.array([[3, -1], [0, 0]], FLOATS)}
    out = cli.pool(rows, "-c", "x", *TABLE, *EVERY_REDUCER, "--weights", "w", "--empty", "nan")
    assert "w" not in out.column_names
    assert_rows(out["x_sum"], [[0, 0], [0, 0]])
    assert_rows(out["x_mean"], [[0, 0], [nan, nan]])
    assert_rows(out["x_std"], [[sqrt(0.75), sqrt(3)], [nan, nan]])
    assert_rows(out["x_max"], [[3, -2], [3, -2]])

    rows = {"x": [[0, 2]], "w": pa.array([[3, -4]], FLOATS)}
    out = cli.pool(rows, "-c", "x", *TABLE, *EVERY_REDUCER, "--weights", "w")
    assert_rows(out["x_mean"], [[-17 / 7, -2 / 7]])
    assert_rows(out["x_sqrt"], [[-17 / 5, -2 / 5]])


def test_tiny_float64_weights_still_give_the_mean(cli):
    out = cli.pool(
        {"x": [[0, 1]], "w": [[1e-60, 1e-60]]}, "-c", "x", *TABLE, *EVERY_REDUCER, "--weights", "w"
    )
    assert_rows(out["x_mean"], [[2, -4]])
    assert out["x_mean"].type.value_type == pa.float32()


def test_last_counts_positions_before_nulls_and_padding_are_skipped(cli):
    rows = {"x": [[1, 2, None, 0, 3]]}
    out = cli.pool(rows, "-c", "x", *TABLE, "--last", 3, "--padding-idx", 0, "--count")
    assert out.to_pylist() == [{"x_sum": [7, -7], "x_count": 1}]


def test_padding_is_relative_to_the_start_index(cli):
    flags = ("--start-index", 100, "--padding-idx", 1, "--count")
    out = cli.pool({"x": [[100, 101, 1, 103, 104]]}, "-c", "x", *TABLE, *flags)
    assert out.to_pylist() == [{"x_sum": [8, -9], "x_count": 2}]
    assert cli.report["features"][0]["unknown_ids"] == 2


def test_padding_outside_the_table_is_not_unknown(cli):
    out = cli.pool({"x": [[1, -1, -1]]}, "-c", "x", *TABLE, "--padding-idx", -1, "--unknown", "error")
    assert_rows(out["x_sum"], [[3, -6]])


def test_unknown_as_zero_counts(cli):
    out = cli.pool(
        {"x": [[4, 1], [-1]]}, "-c", "x", *TABLE, *EVERY_REDUCER, "--unknown", "zero", "--empty", 9
    )
    assert_rows(out["x_mean"], [[1.5, -3], [0, 0]])
    assert_rows(out["x_max"], [[3, 0], [0, 0]])
    assert_rows(out["x_first"], [[0, 0], [0, 0]])
    assert cli.report["features"] == [
        {"column": "x", "ids": 3, "unknown_ids": 2, "empty_rows": 0, "op": "pool"}
    ]


def test_an_unknown_id_before_the_last_n_is_no_error(cli):
    out = cli.pool({"x": [[99, 1]]}, "-c", "x", *TABLE, "--last", 1, "--unknown", "error")
    assert_rows(out["x_sum"], [[3, -6]])


@pytest.mark.parametrize(
    ("ids", "start", "count"),
    [
        (pa.array([2**64 - 1], pa.uint64()), -1, 0),
        (pa.array([-1]), 2**64 - 1, 0),
        (pa.array([-(2**63)]), 2**63 - 1, 0),
        (pa.array([0]), 2**64, 0),
        (pa.array([2**64 - 1], pa.uint64()), 2**64 - 2, 1),
        (pa.array([0], pa.uint64()), -1, 1),
        (pa.array([-128], pa.int8()), -129, 1),
        (pa.array([2**32 - 1], pa.uint32()), 2**32 - 2, 1),
    ],
)
def test_no_id_wraps_into_the_table(cli, ids, start, count):
    out = cli.pool({"x": ids}, "-c", "x", *TABLE, "--start-index", start)
    assert_rows(out["x_sum"], [[3 * count, -6 * count]])
    assert out["x"].combine_chunks() == ids


def test_shards_add_up_to_the_whole_table(cli):
    rows, whole = {"x": [[0, 3, 2], [1]]}, np.load("table.npy")
    total = 0
    for start in (0, 2):
        np.save("shard.npy", whole[start : start + 2])
        total += dense(cli.pool(rows, "-c", "x", "--table", "shard.npy", "--start-index", start)["x_sum"])
    assert total.tolist() == [[13, -10], [3, -6]]


def test_pad_value_starts_every_sum_and_nothing_else(cli):
    out = cli.pool({"x": [[0], []]}, "-c", "x", *TABLE, *EVERY_REDUCER, "--pad-value", 0.5, "--empty", 9)
    assert_rows(out["x_sum"], [[1.5, -1.5], [0.5, 0.5]])
    assert_rows(out["x_mean"], [[1, -2], [9, 9]])


CLICKS = {"x": pa.array([[[3, 1, 5], [4, 2, 6]], []], pa.list_(FLOATS))}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("keep", [[log(8), log(4 / 8), 11], [0, 0, 0]]),
        ("keep --cvm-offset 1 --empty -1", [[log(8), log(4 / 8), 11], [-1, -1, -1]]),
        ("keep --pad-value 1", [[log(9), log(5 / 9), 12], [log(2), 0, 1]]),
        ("drop", [[11], [0]]),
        ("drop --cvm-offset 1", [[3, 11], [0, 0]]),
        ("drop --cvm-offset 0", [[7, 3, 11], [0, 0, 0]]),
    ],
)
def test_cvm(cli, flags, expected):
    assert_rows(cli.pool(CLICKS, "-c", "x", "--cvm", *flags.split())["x_sum"], expected)


def test_cvm_comes_before_the_cast(cli):
    rows = {"x": pa.array([[[60_000, 0], [60_000, 0]]], pa.list_(FLOATS))}
    out = cli.pool(rows, "-c", "x", "--cvm", "keep", "--dtype", "float16")
    assert dense(out["x_sum"]).tolist() == [[np.float16(log(120_001)), np.float16(-log(120_001))]]


def test_overflowing_float16_warns(cli):
    out = cli.pool({"x": pa.array([[6e4, 6e4]], FLOATS)}, "-c", "x", "--dtype", "float16", "--quiet")
    assert_rows(out["x_sum"], [inf])
    assert "Warning: some results for 'x' are infinite" in cli.stderr


def test_nan_and_infinity(cli):
    rows = [[nan, 1, 2], [1, nan, 2], [1, 2, nan], [-inf, -inf], [inf, -inf], [1] * 700 + [nan] + [1] * 700]
    out = cli.pool({"x": pa.array(rows, FLOATS)}, "-c", "x", *EVERY_REDUCER)
    assert_rows(out["x_sum"], [nan, nan, nan, -inf, nan, nan])
    assert_rows(out["x_max"], [nan, nan, nan, -inf, inf, nan])
    assert_rows(out["x_min"], [nan, nan, nan, -inf, -inf, nan])
    assert_rows(out["x_std"], [nan] * 6)
    assert_rows(out["x_first"], [nan, 1, 1, -inf, inf, 1])


def test_subnormals_survive(cli):
    out = cli.pool({"x": pa.array([[2.0**-149] * 3], FLOATS)}, "-c", "x", *EVERY_REDUCER)
    assert out["x_sum"].to_pylist() == [3 * 2.0**-149]


def test_std_is_stable_far_from_zero(cli):
    rows = {"x": pa.array([[1e7 - 1, 1e7 + 1] * 500, [0.1] * 999], FLOATS)}
    assert_rows(cli.pool(rows, "-c", "x", *EVERY_REDUCER)["x_std"], [1, 0])


@pytest.mark.parametrize(
    ("column", "flags", "type_", "expected"),
    [
        (pa.array([[1, None, 2]], FLOATS), "", pa.float32(), 3),
        (pa.array([[1.0, 2.0]]), "", pa.float64(), 3),
        (pa.array([[1, 2]]), "", pa.float32(), 3),
        (pa.array([[2**40, 1]]), "--dtype float64", pa.float64(), 2**40 + 1),
        (pa.array([[True, False, True]]), "", pa.float32(), 2),
        (pa.array([[Decimal("1.25"), Decimal("0.5")]]), "", pa.float32(), 1.75),
        (pa.array([2.5]), "", pa.float64(), 2.5),
        (pa.array([[None]]), "", pa.float32(), 0),
        (pa.array([[1, 2]], FLOATS), "--dim 1", 1, [3]),
        (pa.array([[1, 2, 3, 4]], FLOATS), "--dim 2", 2, [4, 6]),
        (pa.array([[1, 2, 3, 4]], pa.list_(pa.float32(), 4)), "--dim 2", 2, [4, 6]),
        (pa.array([[1, 2]], pa.list_(pa.float32(), 2)), "", 2, [1, 2]),
        (pa.array([[[1, 2], None, [3, 4]]], pa.large_list(FLOATS)), "", 2, [4, 6]),
        (pa.array([[[1, 2], [3, 4]]], pa.list_(pa.list_(pa.float32(), 2))), "", 2, [4, 6]),
    ],
)
def test_what_a_column_of_values_means(cli, column, flags, type_, expected):
    result = cli.pool({"x": column}, "-c", "x", *flags.split())["x_sum"]
    assert result.to_pylist() == [expected]
    assert getattr(result.type, "list_size", result.type) == type_


def test_columns_of_different_widths_and_types_in_one_pass(cli):
    rows = {"a": pa.array([[1, 2]], FLOATS), "b": CLICKS["x"][:1], "c": [[0.5]], "d": pa.array([[4]], FLOATS)}
    out = cli.pool(rows, "-c", "*")
    assert out.to_pylist() == [{"a_sum": 3, "b_sum": [7, 3, 11], "c_sum": 0.5, "d_sum": 4}]


def test_the_width_comes_from_the_first_vector_wherever_it_is(cli):
    save("rows.parquet", {"x": pa.array([[]] * 3000 + [[[1, 2]]], pa.list_(FLOATS))}, row_group_size=2000)
    assert cli.pool("rows.parquet", "-c", "x")["x_sum"].to_pylist() == [[0, 0]] * 3000 + [[1, 2]]


def test_ids_in_every_layout(cli):
    leftover = pa.ListArray.from_arrays([0, 2, 4], pa.array([1, 0, 99, 99]), mask=pa.array([False, True]))
    rows = {
        "large": pa.array([[1, 0], []], pa.large_list(pa.uint8())),
        "fixed": pa.array([[1, 0], None], pa.list_(pa.int16(), 2)),
        "view": pa.ListViewArray.from_arrays([1, 0], [2, 0], pa.array([99, 1, 0])),
        "leftover": leftover,
        "coded": pa.ListArray.from_arrays([0, 2, 2], pa.array([1, 0]).dictionary_encode()),
        "user": pa.StructArray.from_arrays([pa.array([[1, 0], [99]])], ["ids"], mask=pa.array([False, True])),
    }
    flags = [word for name in [*list(rows)[:-1], "user.ids"] for word in ("-c", name)]
    out = cli.pool(save("rows.arrow", rows), *flags, *TABLE, "--unknown", "error")
    assert [column.to_pylist() for column in out.columns] == [[[4, -8], [0, 0]]] * len(rows)


class TestBadRows:
    """Each is in the second row group of the second part, so that its number must be worked out."""

    def message(self, cli, good, bad, *flags):
        schema = pa.table({name: [good[name], bad[name]] for name in good}).schema
        save("in/part-0.parquet", pa.Table.from_pylist([good] * 4, schema))
        save("in/part-1.parquet", pa.Table.from_pylist([good] * 5 + [bad] * 2, schema), row_group_size=3)
        return cli.refuses(1, "in", *flags)

    def test_unknown_id(self, cli):
        good, bad = {"a": [0], "b": [1, None]}, {"a": [1], "b": [77, None, 2, 2**53 + 1, 88]}
        flags = ("-c", "*", *TABLE, "--unknown", "error", "--last", 4)
        assert f"in/part-1.parquet, column 'b', row 5: id {2**53 + 1} is not in table.npy" in self.message(
            cli, good, bad, *flags
        )

    @each_decoder
    @pytest.mark.parametrize(
        ("good", "bad", "flags", "cause"),
        [
            ([[1.0, 2], None], [[1.0, 2], [3]], [], "a vector has 1 values, but the width is 2"),
            ([[1.0, 2]], [[1.0, 2], [3, None]], [], "a vector holds a null"),
            ([1.0, 2], [1.0, 2, 3], ["--dim", 2], "3 numbers do not divide into vectors of --dim 2"),
            ([1.0, 2], [1.0, None], ["--dim", 2], "a vector holds a null"),
        ],
    )
    def test_vectors(self, on_cpu, good, bad, flags, cause):
        message = self.message(on_cpu, {"x": good}, {"x": bad}, "-c", "x", *flags)
        assert f"in/part-1.parquet, column 'x', row 5: {cause}" in message

    @each_decoder
    @pytest.mark.parametrize(
        ("weights", "cause"),
        [
            ([1.0], "1 weight for the 2 entries of 'x'"),
            (None, "0 weights"),
            ([1.0, None], "a weight is null"),
        ],
    )
    def test_weights(self, on_cpu, weights, cause):
        good, bad = {"x": [0, None], "w": [1.0, None]}, {"x": [0, 1], "w": weights}
        message = self.message(on_cpu, good, bad, "-c", "x", *TABLE, "--weights", "w")
        assert f"in/part-1.parquet, column 'w', row 5: {cause}" in message


@pytest.mark.parametrize("weight", [1e-30, 1e30])
def test_weights_whose_squares_float32_cannot_hold(on_device, weight):
    floats = pa.list_(pa.float32())
    rows = {"x": pa.array([[2, 2, 2, 2]], floats), "w": pa.array([[weight] * 4], floats)}
    out = on_device.pool(rows, "-c", "x", "--weights", "w", "--reduce", "sqrt")
    assert out["x_sqrt"].to_pylist() == pytest.approx([4])
