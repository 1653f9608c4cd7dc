"""Errors that a user can act on. Each message gives the cause, then the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SeqfeatError(Exception):
    """The run failed."""

    exit_status = 1


class UsageError(SeqfeatError):
    """The call is wrong."""

    exit_status = 2


class DataError(SeqfeatError):
    """A file holds something that cannot be used."""


class GpuMemoryError(SeqfeatError):
    """An allocation on the card failed. Smaller work may still succeed."""


class SeqfeatWarning(UserWarning):
    """A call is allowed, but is more often a mistake than meant."""


class RowError(DataError):
    """A bad row in an array. The callers that know its column and file add them on the way up."""

    def __init__(self, row: int, cause: str, column: str | None = None) -> None:
        super().__init__(cause)
        self.row = int(row)
        self.cause = cause
        self.column = column

    def located(self, file: str, row: int) -> DataError:
        column = "" if self.column is None else f", column {self.column!r}"
        return DataError(f"{file}{column}, row {row}: {self.cause}")


@contextmanager
def in_column(name: str) -> Iterator[None]:
    try:
        yield
    except RowError as error:
        if error.column is None:
            error.column = name
        raise


@contextmanager
def prefixed(place: str | None) -> Iterator[None]:
    """Says where in a job an error comes from."""
    try:
        yield
    except (UsageError, DataError) as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise


def listed(names: Iterable[str], most: int = 10) -> str:
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest or "none"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(cell: str, most: int = 60) -> str:
    return repr(cell) if len(cell) <= most else f"{cell[:most]!r} (and more)"


def shown_size(count: int) -> str:
    power = min(4, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.{power > 0:d}f} {['bytes', 'KB', 'MB', 'GB', 'TB'][power]}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """The sentence that follows "there is no such name"."""
    import difflib

    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {listed(choices, most=30)}."
