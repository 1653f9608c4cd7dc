"""This module declares the options of `pool`."""

import math

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.feature import COUNT_HINT, FeatureOptions, dim_option, last_option
from seqfeat.options.time import TimeOptions

REDUCERS = ("sum", "mean", "sqrt", "max", "min", "first", "last", "std")  # these return vectors
COSINE_REDUCERS = ("sim_max", "sim_mean", "sim_hist")
TARGET_REDUCERS = (*COSINE_REDUCERS, "matches")
ALL_REDUCERS = (*REDUCERS, "recency", "weight_sum", "distinct", *TARGET_REDUCERS)
_BINS = 20
_COUNTERS = {"keep": 2, "drop": 2, "show": 2, "conv": 3, "pcoc": 7}  # for each choice of --cvm


class PoolOptions(TimeOptions, FeatureOptions):
    """These options say which columns `pool` reads, and how it reduces them."""

    op = "pool"
    table_use = "optional"

    column: tuple[str, ...] = required(
        "A column to pool. Repeat it, use a glob, or name a struct's field as a.b.", "COL", short="-c"
    )
    reduce: tuple[str, ...] = option(
        f"Any of {', '.join(ALL_REDUCERS)}.",
        "A,B,...",
        ("sum",),
        choices=ALL_REDUCERS,
        noun="a reducer",
        hints=COUNT_HINT,
    )
    unknown: str = option(
        "What becomes of an id that the table lacks.", default="skip", choices=("skip", "zero", "error")
    )
    dim: int | None = dim_option("Cut each list of numbers into vectors of this width.")
    weights: str | None = option("The column that has a weight for each entry.", "COL")
    last: int | None = last_option()
    count: bool = option("Add {column}_count: how many entries were pooled.", default=False)
    empty: float = option("The result for a row that has nothing to pool.", "V", 0.0)
    pad_value: float | None = option("Start every row's sum from V.", "V")
    cvm: str | None = option(
        "The sum begins with shows and clicks: take their logarithms as that variant does, or drop them.",
        choices=tuple(_COUNTERS),
    )
    cvm_offset: int | None = option(
        "How many counters the vectors begin with. --cvm pcoc assumes 7.  [default: 2]", "K", min_value=0
    )
    cvm_filter: tuple[float, ...] = option(
        "Leave out an entry if A * (shows - clicks) + B * clicks < T.", "A,B,T", (), splits_at_commas=True
    )
    cvm_quantize: float | None = option(
        "Before the sum, round the values after the counters to steps of 1 / Q.", "Q"
    )
    target: str | None = option(f"Each row's candidate id, for {', '.join(TARGET_REDUCERS)}.", "COL")
    bins: int | None = option(
        f"The number of bins in sim_hist.  [default: {_BINS}]", "B", min_value=1, max_value=1 << 16
    )
    half_life: str | None = option(
        "Decay the entries: halve a weight each time that this long has passed.", "DURATION", is_duration=True
    )

    @property
    def durations(self) -> list[tuple[str, str]]:
        return super().durations + ([] if self.half_life is None else [("--half-life", self.half_life)])

    def check(self) -> None:
        """Raise if a reducer lacks an option that it needs, or an option lacks its reducer."""
        super().check()
        self._check_cvm()
        if self.pad_value is not None and "sum" not in self.reduce:
            raise UsageError("--pad-value needs --reduce sum. To set the result of empty rows, use --empty.")
        compared = [name for name in self.reduce if name in TARGET_REDUCERS]
        if compared and self.target is None:
            raise UsageError(f"--reduce {compared[0]} needs --target, the column of candidate ids.")
        if self.target is not None and not compared:
            raise UsageError(f"--target is for --reduce {', '.join(TARGET_REDUCERS)}.")
        if self.bins is not None and "sim_hist" not in self.reduce:
            raise UsageError("--bins is for --reduce sim_hist.")
        if "recency" in self.reduce and not self.has_times:
            raise UsageError("--reduce recency needs each entry's time, from --events or --times.")

    def check_table(self, is_given: bool) -> None:
        if is_given and self.dim is not None:
            raise UsageError("--dim is for columns of values. With --table, the table sets the width.")
        if not is_given and (cosines := [name for name in self.reduce if name in COSINE_REDUCERS]):
            raise UsageError(f"--reduce {cosines[0]} compares vectors, so it needs --table.")

    @property
    def suffixes(self) -> list[tuple[str, str]]:
        """Return the suffix of each result of one column, in order, paired with its reducer or `count`."""
        kinds = [*self.reduce, "count"] if self.count else self.reduce
        return [(kind + ending, kind) for kind in kinds for ending in self.endings]

    @property
    def is_plain(self) -> bool:
        """Return True if there are no times, and all the reducers give vectors."""
        return not self.has_times and self.reduce == self.vector_reducers

    @property
    def histogram_bins(self) -> int:
        return self.bins or _BINS

    @property
    def vector_reducers(self) -> tuple[str, ...]:
        return tuple(name for name in self.reduce if name in REDUCERS)

    @property
    def counters(self) -> int:
        """Return how many values at the start of a vector are counters."""
        return _COUNTERS.get(self.cvm or "", 0) if self.cvm_offset is None else self.cvm_offset

    @property
    def min_width(self) -> int:
        """Return the smallest vector width that --cvm can work on."""
        own = {None: 1, "keep": 2, "drop": self.counters + 1}.get(self.cvm, self.counters)
        return max(own, 2) if self.cvm_filter else own

    def _check_cvm(self) -> None:
        if self.cvm and set(self.reduce) != {"sum"}:
            raise UsageError("--cvm works on the sum alone. Leave out --reduce.")
        for name in ("cvm_offset", "cvm_filter", "cvm_quantize"):
            if getattr(self, name) not in (None, ()) and not self.cvm:
                raise UsageError(f"--{name.replace('_', '-')} needs --cvm.")
        if self.cvm in ("show", "conv") and self.cvm_offset not in (None, _COUNTERS[self.cvm]):
            raise UsageError(f"--cvm {self.cvm} has {_COUNTERS[self.cvm]} counters. Leave out --cvm-offset.")
        if self.cvm == "pcoc" and self.counters < 4:
            raise UsageError(f"--cvm pcoc needs a --cvm-offset of at least 4, and not {self.counters}.")
        if len(self.cvm_filter) not in (0, 3) or not all(map(math.isfinite, self.cvm_filter)):
            raise UsageError("--cvm-filter takes three numbers, such as 0.2,1,0.96.")
        if self.cvm_quantize is not None and not 0 < self.cvm_quantize < math.inf:
            raise UsageError(f"--cvm-quantize must be above 0, such as 128, and not {self.cvm_quantize:g}.")
