"""This module holds what is known about a text file before it is read."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self

from seqfeat.frozen import Frozen
from seqfeat.options.declare import Options
from seqfeat.options.text import NO_SEPARATOR

Holds = Literal["rows", "events", "table", "edges", "anything"]
GIVEN = ("header", "delimiter", "encoding", "format", "list_separator", "slots", "label_slot")
LABEL = "label"  # the column of --label-slot


class TextOptions(Frozen):
    """These options say what a text file is read for, and what the user has said about it."""

    holds: Holds = "rows"
    header: str | None = None  # yes or no, where the user has said
    header_flag: str | None = "--header"
    delimiter: str | None = None
    encoding: str | None = None
    format: str | None = None  # of lines that are not in columns
    list_separator: str | None = None
    slots: Sequence[str] | None = None  # each a name, or a range of numbers
    label_slot: str | None = None
    named: Sequence[str] = ()  # columns that the user has named
    # Decides whether a first line of words over more words is the header, or returns None if it cannot.
    is_header: Callable[[Sequence[str]], bool | None] = lambda cells: True

    @classmethod
    def given(cls, holds: Holds, options: Options, prefix: str = "", **more: Any) -> Self:
        """Return what the flags for one kind of file say. `prefix`, such as `edge_`, starts their keys."""
        said: dict[str, Any] = {name: getattr(options, prefix + name, None) for name in GIVEN}
        return cls(holds, header_flag=f"--{prefix.replace('_', '-')}header", **said, **more)

    def flag(self, name: str) -> str | None:
        """Return this kind of file's form of a flag, such as --edge-encoding, if it has flags."""
        return self.header_flag and self.header_flag.replace("header", name)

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
