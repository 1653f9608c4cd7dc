"""This module declares the options that every operation has."""

from typing import Any, ClassVar, Literal

from seqfeat.errors import UsageError
from seqfeat.options.declare import Options, option

COLUMN = "{column}"
COUNT_HINT = {"count": "For counts, pass --count."}


def dim_option(help: str) -> Any:
    return option(help, "D", min_value=1, max_value=1 << 24)


def dtype_option(default: str) -> Any:
    return option(f"The results' type.  [default: {default}]", choices=("float16", "float32", "float64"))


def last_option() -> Any:
    return option("Use only the last N entries of each sequence.", "N", min_value=1)


class FeatureOptions(Options):
    """This is the base of each operation's options. It decides the names and the type of the results."""

    op: ClassVar[str]  # the name of its record in `OPERATIONS`
    # Whether the operation takes --table. "input" means that it reads its INPUT as a table.
    table_use: ClassVar[Literal["optional", "required", "input", "none"]]

    name: str | None = option("The result's name, or the prefix of several. May hold {column}.", "NAME")
    dtype: str | None = dtype_option("float64 for float64 values, else float32")

    def check(self) -> None:
        if self.name == "":
            raise UsageError("--name is empty.")
        if self.name and "{" in self.name.replace(COLUMN, ""):
            raise UsageError(f"--name {self.name!r} may hold no other placeholder than {COLUMN}.")

    def check_table(self, is_given: bool) -> None:
        """Raise if the options need a table and none is given, or the reverse."""

    def result_name(self, column: str, suffix: str, columns: int = 1, results_each: int = 1) -> str:
        """Return the name of one result, of a feature that makes `results_each` for each of `columns`."""
        if self.name is None:
            return f"{column}_{suffix}"
        if columns > 1 and COLUMN not in self.name:
            example = f"{self.name}_{COLUMN}"
            raise UsageError(f"with several columns, --name must contain {COLUMN}, as in '{example}'.")
        stem = self.name.replace(COLUMN, column)
        return stem if columns * results_each == 1 else f"{stem}_{suffix}"

    def result_type(self, is_float64: bool) -> str:
        """Return --dtype, or else the default type for values that are or are not float64."""
        return self.dtype or ("float64" if is_float64 else "float32")
