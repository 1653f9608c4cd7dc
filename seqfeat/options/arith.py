"""What a user may ask of `arith`."""

from dataclasses import dataclass

from seqfeat.options.declare import required
from seqfeat.options.feature import FeatureOptions, dim_option


@dataclass(frozen=True, kw_only=True)
class ArithOptions(FeatureOptions):
    op = "arith"
    table_use = "none"

    x: str = required("The first column. The result has its shape.", "COL")
    y: str = required("The second column.", "COL")
    operation: str = required("x + y, x - y or x * y.", choices=("add", "sub", "mul"), flag="--op")
    dim: int | None = dim_option("Lists of numbers are vectors of this width, laid end to end.")
