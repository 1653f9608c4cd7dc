"""Columns as users name them: exactly, or by glob."""

from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import TypeVar

from seqfeat.errors import UsageError, suggestion

PANDAS_INDEX = "__index_level_0__"  # as pandas calls an index that has no name

Match = TypeVar("Match")


class NoColumnError(UsageError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name

    def add(self, sentence: str) -> None:
        self.args = (f"{self} {sentence}",)


def numbered(place: int) -> str:
    """What a column with no name is called."""
    return f"column{place}"


def match(pattern: str, names: Collection[str], flag: str, owner: str = "the input") -> list[str]:
    """An exact name wins over a glob. A glob gives its matches in the order of `names`."""
    found = [pattern] if pattern in names else [name for name in names if fnmatchcase(name, pattern)]
    if not found:
        remedy = f"Repeat {flag} for each column." if "," in pattern else suggestion(pattern, names)
        raise NoColumnError(f"{flag} {pattern!r} matches no column of {owner}. {remedy}", pattern)
    return found


def match_one(pattern: str, names: Collection[str], flag: str, owner: str = "the input") -> str:
    return only(match(pattern, names, flag, owner), pattern, flag)


def only(matches: Sequence[Match], pattern: str, flag: str) -> Match:
    if len(matches) > 1:
        raise UsageError(f"{flag} {pattern!r} matches {len(matches)} columns. Name one.")
    return matches[0]


def match_all(
    patterns: Iterable[str], names: Collection[str], flag: str, owner: str = "the input"
) -> list[str]:
    """Each matching name once, in the order of the patterns."""
    return list(dict.fromkeys(name for pattern in patterns for name in match(pattern, names, flag, owner)))
