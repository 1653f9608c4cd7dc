"""This module declares the options of `inspect`."""

from seqfeat.options.declare import Options, option
from seqfeat.options.text import (
    delimiter_option,
    encoding_option,
    format_option,
    header_option,
    list_separator_option,
)


class InspectOptions(Options):
    """These options say which columns `inspect` reads, and how it prints what it finds."""

    json: bool = option("Print JSON, for machines.", default=False)
    column: tuple[str, ...] = option(
        "Show only this column. Repeat it, or use a glob.", "COL", (), short="-c"
    )
    list_separator: str | None = list_separator_option()
    header: str | None = header_option("a PATH in CSV")
    delimiter: str | None = delimiter_option("a PATH in CSV")
    encoding: str | None = encoding_option("a PATH in text")
    format: str | None = format_option()
    table: str | None = option("Count the ids that this table lacks.", "PATH", is_path=True)
