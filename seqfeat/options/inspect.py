"""This module declares the options of `inspect`."""

from seqfeat.options.declare import Options, option
from seqfeat.options.text import check_list_separator, header_option, list_separator_option


class InspectOptions(Options):
    """These options say which columns `inspect` reads, and how it prints what it finds."""

    json: bool = option("Print JSON, for machines.", default=False)
    column: tuple[str, ...] = option("Only these columns; repeatable, globs.", "COL", (), short="-c")
    list_separator: str | None = list_separator_option()
    header: str | None = header_option("a PATH in CSV")
    table: str | None = option("Count the ids that this table lacks.", "PATH", is_path=True)

    def check(self) -> None:
        check_list_separator(self.list_separator)
