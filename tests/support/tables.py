"""This module holds a table of three vectors, and helpers that pool ids from it."""

import numpy as np
import pyarrow as pa

from tests.support.reference import dense

VALUES = np.array([[3, -4], [0, 0], [0.5, 1.5]], np.float32)
ROWS = {"x": [[0, 2], [1]]}
SUMS = [[3.5, -2.5], [0, 0]]


def vectors(values=VALUES):
    return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])


def sums(cli, table, *flags, rows=ROWS):
    return dense(cli.pool(rows, "-c", "x", "--table", table, *flags)["x_sum"])


def refusal(cli, status, table, *flags, rows=ROWS):
    return cli.refuses(status, rows, "-c", "x", "--table", table, *flags)
