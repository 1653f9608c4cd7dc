"""What the options of every operation have in common."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from seqfeat.errors import UsageError
from seqfeat.options.declare import Options, option

COLUMN = "{column}"


def dim_option(help: str) -> Any:
    return option(help, "D", least=1, most=1 << 24)


def last_option() -> Any:
    return option("Only each sequence's last N entries.", "N", least=1)


@dataclass(frozen=True, kw_only=True)
class FeatureOptions(Options):
    op: ClassVar[str]
    # Whether it takes --table, or reads its input as a table.
    table_use: ClassVar[Literal["optional", "required", "input", "none"]]

    name: str | None = option(
        "The result's name, or with several results their stem. May hold {column}.", "NAME"
    )
    dtype: str | None = option(
        "The results' type.  [default: float64 for float64 values, else float32]",
        choices=("float16", "float32", "float64"),
    )

    def check(self) -> None:
        if self.name == "":
            raise UsageError("--name is empty.")
        if self.name and "{" in self.name.replace(COLUMN, ""):
            raise UsageError(f"--name {self.name!r} may hold no other placeholder than {COLUMN}.")

    def result_name(self, column: str, suffix: str, columns: int = 1, results_each: int = 1) -> str:
        if self.name is None:
            return f"{column}_{suffix}"
        if columns > 1 and COLUMN not in self.name:
            raise UsageError(
                f"with several columns, --name must contain {COLUMN}, as in '{self.name}_{COLUMN}'."
            )
        stem = self.name.replace(COLUMN, column)
        return stem if columns * results_each == 1 else f"{stem}_{suffix}"

    def result_type(self, is_float64: bool) -> str:
        return self.dtype or ("float64" if is_float64 else "float32")
