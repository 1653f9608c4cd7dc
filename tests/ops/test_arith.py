"""`arith` combines two sequences, position by position."""

from math import inf, nan

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import seqfeat
from tests.support.decoders import each_decoder
from tests.support.files import vectors
from tests.support.reference import OPERATORS, cosine, dense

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
    st.sampled_from(["add", "sub", "mul", "div"]),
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


def test_division_is_that_of_ieee(cli):
    x, y = pa.array([[1, -1, 0, 1, 6]], NUMBERS), pa.array([[0, 0, 0, inf]], NUMBERS)
    np.testing.assert_array_equal(result(cli, x, y, "div").to_pylist(), [[inf, -inf, nan, 0, 6]])
    assert result(cli, [7], [2], "div").to_pylist() == [3.5]


@pytest.mark.parametrize("width", [1, 3, 17, 130, 300])
def test_dot_and_cosine_of_dense_columns(cli, width):
    x, y = np.random.default_rng(0).standard_normal((2, 700, width), np.float32)
    x[0], y[1], x[2], y[2], x[3], y[3] = 0, 0, x[2] * 1e30, y[2] * 1e-30, x[3] * 1e-30, y[3] * 1e-30
    pairs = list(zip(np.float64(x), np.float64(y), strict=True))
    for op, function in (("dot", np.dot), ("cosine", cosine)):
        found = result(cli, vectors(x), vectors(y), op)
        np.testing.assert_allclose(
            found.to_numpy(), np.float32([function(*pair) for pair in pairs]), 1e-6, strict=True
        )
        assert result(cli, vectors(x), vectors(y), op, "--memory", "20KB") == found


@pytest.mark.parametrize(
    ("op", "wanted"), [("dot", [[50, 0], [-5], [], [0]]), ("cosine", [[1, 0], [-1], [], [0]])]
)
def test_dot_and_cosine_of_lists(cli, op, wanted):
    x, y = [[[3, 4], [nan, 1]], [[3, 4]], None, [[1, 1]]], [[[6, 8]], [[-0.6, -0.8], [9, 9]], [[1, 1]], []]
    assert result(cli, pa.array(x, VECTORS), pa.array(y, VECTORS), op).to_pylist() == wanted
    flat = [pa.array([row and np.ravel(row).tolist() for row in rows], NUMBERS) for rows in (x, y)]
    assert result(cli, *flat, op, "--dim", 2).to_pylist() == wanted
    assert "Warning" not in cli.stderr
    result(cli, *flat, op)
    assert "give its width with --dim" in cli.stderr
    assert result(cli, pa.array(x, VECTORS), pa.array([[]] * 4, VECTORS), op).to_pylist() == [
        [0, 0],
        [0],
        [],
        [0],
    ]


@pytest.mark.parametrize(
    ("y", "op", "wanted"),
    [
        (vectors(np.float32([[10, 20], [0, 0], [1, -1]])), "mul", [[[10, 40], [30, 80]], [], [[5, -6]]]),
        ([[[10, 20]], [[0, 0]], [[1, -1]]], "dot", [[50, 110], [], [-1]]),
        ([2, 0, 4], "div", [[[0.5, 1], [1.5, 2]], [], [[1.25, 1.5]]]),
        ([[2], [0], [4]], "dot", [[6, 14], [], [44]]),
    ],
)
def test_broadcast(cli, y, op, wanted):
    x = pa.array([[[1, 2], [3, 4]], [], [[5, 6]]], VECTORS)
    assert result(cli, x, y, op, "--broadcast").to_pylist() == wanted
    assert "Warning" not in cli.stderr


def test_a_number_meets_lists_that_are_cut_and_dense_vectors(cli):
    assert result(cli, [[1, 2, 3, 4]], [2], "mul", "--broadcast", "--dim", 2).to_pylist() == [[2, 4, 6, 8]]
    assert result(cli, vectors([[1, 2]]), [2], "sub", "--broadcast").to_pylist() == [[-1, 0]]
    assert "pass --broadcast" in cli.refuses(
        1, {"x": vectors([[1, 2]]), "y": [2]}, *XY, "--op", "sub", command="arith"
    )


@pytest.mark.parametrize(
    ("y", "cause"),
    [([[1], []], "0."), ([1, None], "0."), ([[1], [1, 2]], "2. If they are one vector, give --dim 2")],
)
def test_broadcast_needs_one_entry(cli, y, cause):
    message = cli.refuses(1, {"x": [[1], []], "y": y}, *XY, "--op", "add", "--broadcast", command="arith")
    assert f"column 'y', row 1: --broadcast needs one entry, and there are {cause}" in message


def test_a_scalar(cli):
    x = pa.array([[[1, 2], [3, 1e30]], None], VECTORS)
    out = cli.output("arith", {"x": x}, "--x", "x", "--scalar", -1e-50, "--op", "mul")
    assert out.to_pydict() == {"x_mul": [[[0, 0], [0, np.float32(float(np.float32(1e30)) * -1e-50)]], []]}
    assert seqfeat.arith(np.float32([[1, 2]]), 4, "div", device=cli.device).tolist() == [[0.25, 0.5]]
    assert seqfeat.arith(np.float32([[1, 2]]), op="dot", scalar=4, device=cli.device).tolist() == [12]
    for flags in ((), ("--y", "x", "--scalar", 1)):
        assert "give either" in cli.refuses(2, {"x": x}, "--x", "x", "--op", "mul", *flags, command="arith")
