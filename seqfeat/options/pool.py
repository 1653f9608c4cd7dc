"""What a user may ask of `pool`."""

from dataclasses import dataclass

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import FeatureOptions, dim_option, last_option

REDUCERS = ("sum", "mean", "sqrt", "max", "min", "first", "last", "std")


@dataclass(frozen=True, kw_only=True)
class PoolOptions(FeatureOptions):
    op = "pool"
    table_use = "optional"

    column: tuple[str, ...] = required(
        "A column to pool; repeatable, globs, dotted paths into structs.", "COL", short="-c"
    )
    reduce: tuple[str, ...] = option(
        f"Any of {', '.join(REDUCERS)}.", "A,B,...", ("sum",), choices=REDUCERS, noun="a reducer"
    )
    unknown: str = option(
        "What becomes of an id that the table lacks.", default="skip", choices=("skip", "zero", "error")
    )
    dim: int | None = dim_option("Without a table: the vectors' width.")
    weights: str | None = option("A parallel list of weights.", "COL")
    last: int | None = last_option()
    count: bool = option("Add {column}_count: how many entries were pooled.", default=False)
    empty: float = option("The result where nothing was pooled.", "V", 0.0)
    pad_value: float | None = option("Start every row's sum from V.", "V")
    cvm: str | None = option(
        "The sum begins with shows and clicks: take their logarithms, or drop them.", choices=("keep", "drop")
    )
    cvm_offset: int | None = option("How many values --cvm drop drops.  [default: 2]", "K", least=0)

    def check(self) -> None:
        super().check()
        if self.cvm and set(self.reduce) != {"sum"}:
            raise UsageError("--cvm works on the sum alone. Leave out --reduce.")
        if self.cvm_offset is not None and not self.cvm:
            raise UsageError("--cvm-offset needs --cvm.")
        if self.pad_value is not None and "sum" not in self.reduce:
            raise UsageError(
                "--pad-value is where the sum starts. For the result of an empty row, use --empty."
            )

    def check_with_table(self) -> None:
        if self.dim is not None:
            raise UsageError("--dim is for columns of values. With --table, the table sets the width.")

    @property
    def dropped_columns(self) -> int:
        return 0 if self.cvm != "drop" else 2 if self.cvm_offset is None else self.cvm_offset

    @property
    def least_width(self) -> int:
        return 2 if self.cvm == "keep" else self.dropped_columns + 1
