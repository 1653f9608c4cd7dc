"""This module holds what is known about a text file before it is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from seqfeat.options.text import NO_SEPARATOR


@dataclass(frozen=True)
class TextOptions:
    """These options say what a text file is read for, and what the user has said about it."""

    holds: Literal["rows", "events", "table", "edges", "anything"] = "rows"
    header: str | None = None  # yes or no, where the user has said
    header_flag: str | None = "--header"
    list_separator: str | None = None
    named: Sequence[str] = ()  # columns that the user has named
    # Decides whether a first line of words over more words is the header, or returns None if it cannot.
    is_header: Callable[[Sequence[str]], bool | None] = lambda cells: True

    @property
    def is_read_whole(self) -> bool:
        return self.holds in ("events", "table", "edges")

    @property
    def may_be_edges(self) -> bool:
        return self.holds in ("edges", "anything")

    @property
    def separator(self) -> str | None:
        return None if self.list_separator == NO_SEPARATOR else self.list_separator

    @property
    def has_single_values(self) -> bool:
        return self.list_separator == NO_SEPARATOR
