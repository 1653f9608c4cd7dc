"""This module declares the options of `history`."""

from seqfeat.errors import UsageError
from seqfeat.options.declare import option, required
from seqfeat.options.embed import MAX_PADDED
from seqfeat.options.feature import COLUMN, FeatureOptions, last_option
from seqfeat.options.time import TimeOptions

SHARED = "history"  # stands for the column in the names of the results that belong to none


class HistoryOptions(TimeOptions, FeatureOptions):
    """These options say which entries `history` gives, and in what form."""

    op = "history"
    table_use = "optional"

    column: tuple[str, ...] = required(
        "A column to list. Repeat it, use a glob, or name a struct's field as a.b.", "COL", short="-c"
    )
    last: int | None = last_option()
    ages: bool = option("Add history_age: each entry's age, in seconds if the unit is known.", default=False)
    count: bool = option("Add history_count: the number of entries before any padding.", default=False)
    pad: bool = option("Pad every list to the length of --top, or else of --last.", default=False)
    fill: str | None = option(
        "The value that --pad adds, and puts in place of nulls.  [default: 0, or '']", "V", takes_numbers=True
    )
    pad_side: str = option(
        "The side on which --pad adds entries.", default="right", choices=("left", "right")
    )
    top: int | None = option(
        "List only the K entries whose ids, in the first column, are most like --target in --table.",
        "K",
        min_value=1,
    )
    target: str | None = option("Each row's candidate id, for --top.", "COL")
    dtype: str | None = option(
        "The type of history_similarity.  [default: float32]", choices=("float16", "float32", "float64")
    )

    def check(self) -> None:
        """Raise if an option lacks another that it needs."""
        super().check()
        if self.pad and not 0 < (self.places or 0) <= MAX_PADDED:
            raise UsageError(
                f"--pad needs --last N or --top K, the length to pad to, of at most {MAX_PADDED}."
            )
        if not self.pad and (self.fill is not None or self.pad_side != "right"):
            raise UsageError(f"{'--pad-side' if self.fill is None else '--fill'} needs --pad.")
        if self.top is not None and self.target is None:
            raise UsageError("--top needs --target, the column of candidate ids.")
        if self.target is not None and self.top is None:
            raise UsageError("--target needs --top K, the number of entries to keep.")
        if self.ages and not self.has_times:
            raise UsageError("--ages needs each entry's time, from --events or --times.")

    def check_table(self, is_given: bool) -> None:
        if self.top is not None and not is_given:
            raise UsageError("--top compares vectors, so it needs --table.")
        if is_given and self.top is None:
            raise UsageError("--table is for --top. To look the ids up, run embed on the result.")

    @property
    def places(self) -> int | None:
        """Return the length of a padded list, which no list exceeds."""
        return self.top or self.last

    @property
    def extras(self) -> list[str]:
        """Return the kinds of result that follow the columns' own."""
        wanted = {"age": self.ages, "similarity": self.top, "count": self.count}
        return [kind for kind, is_wanted in wanted.items() if is_wanted]

    def names(self, column: str, kind: str, columns: int) -> list[str]:
        """Return the name of one kind of result for each window. `columns` are listed in all."""
        each = len(self.endings) * (1 + len(self.extras))
        is_prefix = self.name is not None and COLUMN not in self.name and columns > 1
        if is_prefix:  # which leaves the columns' names to tell them apart
            stem = f"{self.name}_{kind if column == SHARED and kind in self.extras else column}"
            return [stem + ending for ending in self.endings]
        return [self.result_name(column, kind + ending, columns, each) for ending in self.endings]
