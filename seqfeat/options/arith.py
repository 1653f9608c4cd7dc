"""This module declares the options of `arith`."""

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import FeatureOptions, dim_option

ARITH_OPERATIONS = ("add", "sub", "mul", "div", "dot", "cosine")


class ArithOptions(FeatureOptions):
    """These options name two columns, or a column and a number, and say how `arith` combines them."""

    op = "arith"
    table_use = "none"

    x: str = required("The first column. The result has its shape.", "COL")
    y: str | None = option("The second column.", "COL")
    scalar: float | None = option("A number in place of --y.", "V")
    operation: str = required(
        "x + y, x - y, x * y or x / y, or one number for each pair of vectors.",
        choices=ARITH_OPERATIONS,
        flag="--op",
    )
    broadcast: bool = option("Combine the one entry of y with every entry of x.", default=False)
    dim: int | None = dim_option("Lists of numbers are vectors of this width, laid end to end.")

    def check(self) -> None:
        super().check()
        if (self.y is None) == (self.scalar is None):
            raise UsageError("give either a second column, with --y, or a number, with --scalar.")
