"""This module defines the errors that a user can act on. Each message states the cause, then the remedy."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class SeqfeatError(Exception):
    """This is the base of seqfeat's errors. It means that the run failed."""

    exit_status = 1


class UsageError(SeqfeatError):
    """A flag, a job key or an argument is wrong."""

    exit_status = 2


class DataError(SeqfeatError):
    """A file holds something that cannot be used."""


class GpuMemoryError(SeqfeatError):
    """An allocation on the GPU failed. Smaller work may still succeed."""


class SeqfeatWarning(UserWarning):
    """A call is allowed, but is more often a mistake than meant."""


class RowError(DataError):
    """A row of an array is bad. The callers that know its column and file add them on the way up."""

    def __init__(self, row: int, cause: str, column: str | None = None) -> None:
        super().__init__(cause)
        self.row = int(row)
        self.cause = cause
        self.column = column

    def located(self, file: str, row: int) -> DataError:
        """Return the error to show, which names the file, the column and the row within the file."""
        column = "" if self.column is None else f", column {self.column!r}"
        return DataError(f"{file}{column}, row {row}: {self.cause}")


@contextmanager
def in_column(name: str) -> Iterator[None]:
    """Attribute a `RowError` from the block to the column `name`, unless it already has a column."""
    try:
        yield
    except RowError as error:
        if error.column is None:
            error.column = name
        raise


@contextmanager
def prefixed(place: str | None) -> Iterator[None]:
    """Start the message of an error from the block with `place`, such as a section of the job file."""
    try:
        yield
    except (UsageError, DataError) as error:
        if place:
            error.args = (f"{place}: {error}",)
        raise


def listed(names: Iterable[str | int], max_names: int = 10) -> str:
    """Quote and join names for a message, and count those beyond `max_names`."""
    quoted = [repr(name) for name in names]
    rest = f" and {len(quoted) - max_names} more" if len(quoted) > max_names else ""
    return ", ".join(quoted[:max_names]) + rest or "none"


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,000 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shown(cell: str, max_length: int = 60) -> str:
    """Quote a value for a message, shortened if it is long."""
    return repr(cell) if len(cell) <= max_length else f"{cell[:max_length]!r} (and more)"


def shown_size(count: int) -> str:
    """Return a number of bytes in a readable unit, such as "1.5 MB"."""
    power = min(4, max(0, count.bit_length() - 1) // 10)
    return f"{count / 1024**power:.{power > 0:d}f} {['bytes', 'KB', 'MB', 'GB', 'TB'][power]}"


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the known name nearest to `name`, or else lists them all."""
    import difflib

    choices = list(known)
    nearest = difflib.get_close_matches(name, choices, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from: {listed(choices, max_names=30)}."
