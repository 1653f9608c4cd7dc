"""This module declares the options for reading a table of vectors."""

from seqfeat.errors import UsageError
from seqfeat.options.declare import Options, option
from seqfeat.options.text import delimiter_option, encoding_option, header_option, list_separator_option
from seqfeat.options.where import where_option

NO_KEY = "none"
HASHES = ("mod", "tf", "spark", "sklearn")


class TableOptions(Options):
    """These options choose a table's keys, vectors and rows."""

    key: tuple[str, ...] = option(
        "The table's column of ids; 'none' if an id is a row number. Repeat it for a compound key.", "COL", ()
    )
    vector: tuple[str, ...] = option(
        "The table's column of vectors. Repeat it, or use a glob, for one column per dimension.", "COL", ()
    )
    one_hot: str | None = option(
        "In place of --vector: a column of categories, each of which gets a dimension.", "COL"
    )
    tensor: str | None = option("The array to use in a safetensors or .npz file.", "NAME")
    table_header: str | None = header_option("a table in CSV")
    table_delimiter: str | None = delimiter_option("a table in CSV")
    table_encoding: str | None = encoding_option("a table in text")
    table_list_separator: str | None = list_separator_option("a table's --one-hot column")
    table_where: tuple[str, ...] = where_option("table's rows")
    table_time: str | None = option(
        "The column that dates each key's versions. A row uses the newest from before its cutoff.", "COL"
    )
    hash: str | None = option("Find each id's row by hashing it, as the named library does.", choices=HASHES)
    quantized: str | None = option(
        "The table's rows are bytes, as PyTorch packs them.", choices=("int8", "int4", "int2")
    )
    duplicate_keys: str = option(
        "Which row to use for a key that the table repeats.",
        default="error",
        choices=("error", "first", "last"),
    )
    normalize: str | None = option(
        "Scale the table's rows to length 1.",
        choices=("l1", "l2"),
        noun="a norm of vectors",
        hints=dict.fromkeys(["sym", "row"], "To scale a graph's edges, pass --norm."),
    )
    start_index: int = option("The id of the table's first row.", "N", 0)
    padding_idx: int | None = option("Skip id P as padding. It counts from --start-index.", "P")

    def check(self) -> None:
        """Raise if the options choose the keys or the vectors in ways that conflict."""
        if self.vector and self.tensor is not None:
            raise UsageError("--vector and --tensor both choose the table's values. Give only one.")
        if self.one_hot is not None and (self.vector or self.tensor is not None):
            other = "--vector" if self.vector else "--tensor"
            raise UsageError(f"--one-hot and {other} both choose the table's values. Give only one.")
        if self.hash and (self.start_index or self.id_key not in (None, NO_KEY)):
            other = "--start-index" if self.start_index else "--key"
            raise UsageError(f"--hash and {other} both say which row an id stands for. Give only one.")
        if self.quantized and (self.normalize or self.one_hot is not None):
            other = "--normalize" if self.normalize else "--one-hot"
            raise UsageError(f"a --quantized table stays packed, so {other} cannot apply to it.")
        if self.duplicate_keys != "error" and self.table_time is not None:
            raise UsageError(
                "--duplicate-keys and --table-time both choose among a key's rows. Give only one."
            )
        if self.start_index and self.id_key not in (None, NO_KEY):
            raise UsageError("--start-index is for a positional table, and --key makes this one keyed.")
        if len(self.key) > 1 and (NO_KEY in self.key or len(set(self.key)) < len(self.key)):
            raise UsageError(f"each --key of a compound key must be a different column, and not {NO_KEY!r}.")

    @property
    def id_key(self) -> str | None:
        """Return the key column that ids refer to. Earlier keys match the input columns of their names."""
        return self.key[-1] if self.key else None

    def check_with_text_keys(self, table: str) -> None:
        """Raise if an option cannot apply to `table`, whose keys are strings."""
        if self.padding_idx is not None:
            raise UsageError(f"--padding-idx is a number, but the keys of {table} are strings.")

    @property
    def padding_id(self) -> int | None:
        return None if self.padding_idx is None else self.padding_idx + self.start_index
