"""`arith` combines two sequences, position by position."""

from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.decoders import each_decoder
from tests.support.files import vectors
from tests.support.reference import OPERATORS, dense

XY = ("--x", "x", "--y", "y")
NUMBERS, VECTORS = pa.list_(pa.float32()), pa.list_(pa.list_(pa.float32()))


def result(cli, x, y, op, *flags):
    return cli.output("arith", {"x": x, "y": y}, *XY, "--op", op, *flags)[f"x_{op}_y"]


@pytest.mark.parametrize(("op", "first"), [("add", [11, 22]), ("sub", [-9, -18]), ("mul", [10, 40])])
def test_unequal_and_empty_sequences(cli, op, first):
    x = [[[1, 2], [3, 4]], [[1, 2]], [], [[5, 6]], None, [[7, 8]], []]
    y = [[[10, 20]], [[10, 20], [9, 9]], [[9, 9]], [], [[9, 9]], None, []]
    out = result(cli, pa.array(x, VECTORS), pa.array(y, VECTORS), op)
    assert out.to_pylist() == [[first, [3, 4]], [first], [], [[5, 6]], [], [[7, 8]], []]
    assert cli.counts() == (5, 0, 3)


@pytest.mark.parametrize(
    ("x", "y"), [([[], []], [[[1, 2]], []]), ([[[1, 2]], []], [[], []]), ([[]], [[]]), ([], [])]
)
def test_a_side_that_is_always_empty(cli, x, y):
    assert result(cli, pa.array(x, VECTORS), pa.array(y, VECTORS), "mul").to_pylist() == x


def test_empty_lists_with_no_type(cli):
    assert result(cli, [[[1, 2]]], [[]], "mul").to_pylist() == [[[1, 2]]]
    out = result(cli, [[]], [[[1, 2]]], "mul")
    assert (out.to_pylist(), out.type.value_type.list_size) == ([[]], 2)


@settings(max_examples=25)
@given(
    st.lists(st.tuples(*[st.none() | st.lists(st.floats(width=32), max_size=5)] * 2), max_size=8),
    st.sampled_from(["add", "sub", "mul"]),
)
def test_any_numbers(cli, rows, op):
    x, y = (pa.array([row[side] for row in rows], NUMBERS) for side in (0, 1))
    for got, (left, right) in zip(result(cli, x, y, op).to_pylist(), rows, strict=True):
        wanted, right = np.float32(left or []), np.float32(right or [])[: len(left or [])]
        with np.errstate(all="ignore"):
            wanted[: len(right)] = OPERATORS[op](wanted[: len(right)], right)
        np.testing.assert_array_equal(np.float32(got), wanted, strict=True)


def test_nan_infinity_and_subnormals(cli):
    x, y = pa.array([[inf, inf, nan, 1e-45, nan]], NUMBERS), pa.array([[0, -1, 1, 2]], NUMBERS)
    got = result(cli, x, y, "mul").to_pylist()
    np.testing.assert_array_equal(got, np.float32([[nan, -inf, nan, 3e-45, nan]]))


@pytest.mark.parametrize("width", [1, 3, 130, 300])
@pytest.mark.parametrize(
    ("left", "right", "dtype"), [("f2", "f4", "f4"), ("f4", "f8", "f8"), ("i4", "f2", "f4")]
)
def test_dense_columns_give_a_dense_column(cli, width, left, right, dtype):
    x, y = np.random.default_rng(0).integers(-99, 99, (2, 700, width))
    out = result(cli, vectors(x.astype(left)), vectors(y.astype(right)), "sub")
    assert out.type.list_size == width
    np.testing.assert_array_equal(dense(out), (x - y).astype(dtype), strict=True)


def test_plain_numbers_and_a_null_y(cli):
    assert result(cli, [1.5, 2.0], [2, None], "mul", "--dtype", "float16").to_pylist() == [3, 2]


def test_dim_pairs_a_plain_list_with_a_dense_column(cli):
    x, y = pa.array([[1, 2]], NUMBERS), vectors(np.float32([[10, 20]]))
    assert "give --dim 2" in cli.refuses(1, {"x": x, "y": y}, *XY, "--op", "add", command="arith")
    assert result(cli, x, y, "add", "--dim", 2).to_pylist() == [[11, 22]]
    assert result(cli, y, x, "add", "--dim", 2).type.list_size == 2


@each_decoder
def test_a_dense_y_is_not_broadcast_and_says_so(on_cpu):
    out = result(on_cpu, pa.array([[[1, 2], [3, 4]]], VECTORS), vectors(np.float32([[1, 1]])), "sub")
    assert out.to_pylist() == [[[0, 1], [3, 4]]]
    assert "meets only the first entry" in on_cpu.stderr


@each_decoder
@pytest.mark.parametrize(
    ("x", "y", "place"),
    [
        (
            [[[1, 2]], [[1, 2]]],
            [[], [[1, 2, 3]]],
            "column 'y', row 1: a vector has 3 values, but the width is 2",
        ),
        ([[[1, 2]], [[1]]], [[], [[1, 2]]], "column 'x', row 1: a vector has 1 values"),
        (vectors([[1, 2]]), vectors([[1, 2, 3]]), "column 'y', row 0: a vector has 3 values"),
        ([[1], [2, None]], [[1], [2]], "column 'x', row 1: a null stands where a value is needed"),
        ([1, None], [1, 2], "column 'x', row 1: the row is null"),
    ],
)
def test_bad_rows(on_cpu, x, y, place):
    assert f"rows.parquet, {place}" in on_cpu.refuses(
        1, {"x": x, "y": y}, *XY, "--op", "add", command="arith"
    )
