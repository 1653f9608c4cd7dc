"""This module declares the options of `arith`."""

from seqfeat.options.declare import required
from seqfeat.options.feature import FeatureOptions, dim_option


class ArithOptions(FeatureOptions):
    """These options name two columns and say how `arith` combines them."""

    op = "arith"
    table_use = "none"

    x: str = required("The first column. The result has its shape.", "COL")
    y: str = required("The second column.", "COL")
    operation: str = required("x + y, x - y or x * y.", choices=("add", "sub", "mul"), flag="--op")
    dim: int | None = dim_option("Lists of numbers are vectors of this width, laid end to end.")
