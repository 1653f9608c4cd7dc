"""What a user may ask of `pool`. Each field is the flag of the same name."""

from dataclasses import dataclass

from seqfeat.backends.interface import REDUCERS, Reduction
from seqfeat.errors import UsageError, suggestion
from seqfeat.io.tables import TableSource

COLUMN = "{column}"


@dataclass(frozen=True)
class PoolOptions:
    column: tuple[str, ...]
    table: TableSource | None = None
    reduce: tuple[str, ...] = ("sum",)
    dim: int | None = None
    unknown: str = "skip"
    empty: float = 0.0
    weights: str | None = None
    last: int | None = None
    count: bool = False
    pad_value: float | None = None
    cvm: str | None = None
    cvm_offset: int | None = None
    name: str | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        for reducer in self.reduce:
            if reducer not in REDUCERS:
                raise UsageError(f"--reduce {reducer!r} is not a reducer. {suggestion(reducer, REDUCERS)}")
        if self.cvm and set(self.reduce) != {"sum"}:
            raise UsageError("--cvm works on the sum alone. Leave out --reduce.")
        if self.cvm_offset is not None and not self.cvm:
            raise UsageError("--cvm-offset needs --cvm.")
        if self.pad_value is not None and "sum" not in self.reduce:
            raise UsageError(
                "--pad-value is where the sum starts. For the result of an empty row, use --empty."
            )
        if self.dim is not None and self.table:
            raise UsageError("--dim is for columns of values. With --table, the table sets the width.")
        if self.name == "":
            raise UsageError("--name is empty.")
        if self.name and "{" in self.name.replace(COLUMN, ""):
            raise UsageError(f"--name {self.name!r} may hold no other placeholder than {COLUMN}.")

    @property
    def dropped_columns(self) -> int:
        return 0 if self.cvm != "drop" else 2 if self.cvm_offset is None else self.cvm_offset

    @property
    def least_width(self) -> int:
        return 2 if self.cvm == "keep" else self.dropped_columns + 1

    def reduction(self, result_type: str) -> Reduction:
        return Reduction(
            self.reduce,
            result_type,
            self.empty,
            self.pad_value,
            unknown_as_zero=self.unknown == "zero",
            cvm=self.cvm == "keep",
            first_column=self.dropped_columns,
        )

    def result_name(self, column: str, suffix: str, columns: int) -> str:
        if self.name is None:
            return f"{column}_{suffix}"
        if columns > 1 and COLUMN not in self.name:
            raise UsageError(
                f"with several columns, --name must contain {COLUMN}, as in '{self.name}_{COLUMN}'."
            )
        stem = self.name.replace(COLUMN, column)
        return stem if columns * (len(self.reduce) + self.count) == 1 else f"{stem}_{suffix}"
