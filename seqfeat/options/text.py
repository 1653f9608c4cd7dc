"""These functions declare the options that tell how a text file is laid out, where its content does not."""

from typing import Any

from seqfeat.errors import UsageError
from seqfeat.options.declare import option

NO_SEPARATOR = "none"


def header_option(file: str) -> Any:
    help = f"Whether the first line of {file} names the columns.  [default: as it looks]"
    return option(help, choices=("yes", "no"))


def list_separator_option() -> Any:
    help = f"What separates a list's entries in a cell of text, such as '|'; '{NO_SEPARATOR}' if each cell"
    return option(f"{help} is one value. Lists in brackets need none.", "TEXT")


def check_list_separator(separator: str | None) -> None:
    if separator is not None and not (separator and separator.replace("\t", " ").isprintable()):
        raise UsageError(f"--list-separator {separator!r} is not printable text, a space or a tab.")
