"""This module guesses whether the first line of delimited text is a header."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from seqfeat.errors import UsageError, shown
from seqfeat.formats.text.options import TextOptions
from seqfeat.formats.text.samples import MISSING, NUMBER

_VALUE = re.compile(rf"(?:{NUMBER})(?:(?:[|; ]|, ?)(?:{NUMBER}))*+|\[[\s\S]*\]|\{{.*\}}", re.IGNORECASE)

Fields = Sequence[str]


def is_value(cell: str) -> bool:
    """Return True for a number, several with separators between them, or anything in brackets."""
    return bool(_VALUE.fullmatch(cell))


def has_word_over_values(first: Fields, body: Sequence[Fields]) -> bool:
    """Return True if `first` has a word over a column of `body` that holds mostly values."""
    return any(
        name and name not in MISSING and not is_value(name) and _holds_values(cells)
        for name, *cells in zip(first, *body, strict=True)
    )


class HeaderGuess(NamedTuple):
    """A guess says whether the first line is the header. One that is not sure leads to a warning."""

    is_header: bool
    is_sure: bool = True

    def warning(self, file: str, line: str, flag: str | None) -> str:
        """Return the warning that names the guess, and the flags that would correct or confirm it."""
        taken, same, other = ("the header", "yes", "no") if self.is_header else ("data", "no", "yes")
        return (
            f"{file}: {shown(line)} was taken for {taken}. If that is wrong, pass {flag} {other}. "
            f"If it is right, {flag} {same} silences this."
        )


def guess_header(
    file: str, first: Fields, body: Sequence[Fields], options: TextOptions, delimiter: bytes
) -> HeaderGuess:
    """Guess whether `first` is the header of `body`, or raise if a wrong guess could pass unnoticed."""
    if options.header is not None:
        return HeaderGuess(options.header == "yes")
    places = [place for place, cell in enumerate(first) if is_value(cell)]
    is_named = bool(options.named) and set(options.named) <= set(first)
    if not places and (has_word_over_values(first, body) or is_named):
        return HeaderGuess(True)
    if not places and options.holds == "anything":
        return HeaderGuess(True, is_sure=not body or len(first) != 2)  # two words could be an edge
    if places and options.holds == "edges" and is_named:
        return HeaderGuess(True, is_sure=len(places) < len(first))
    found = _numbers_columns(first, body, places) if places else options.is_header(first)
    if found is not None:
        return HeaderGuess(found)
    # The user names the columns to read from rows and events, so a wrong guess there ends in an error.
    if is_named or options.holds in ("rows", "events"):
        return HeaderGuess(True)
    if options.may_be_edges and len(places) == len(first):
        return HeaderGuess(False, is_sure=delimiter != b",")  # many an edge list begins with 0 and 1
    if options.holds == "anything":
        return HeaderGuess(True, is_sure=False)
    flag = options.header_flag
    remedy = f"Pass {flag} yes or {flag} no." if flag else "Give it a header of words."
    raise UsageError(f"{file} begins with {shown(' '.join(first))}, which may be a header or data. {remedy}")


def _numbers_columns(first: Fields, body: Sequence[Fields], places: list[int]) -> bool | None:
    """Guess whether a line with values at `places` numbers the columns as pandas does, or return None."""
    values = [first[place] for place in places]
    is_counting = values in (list(map(str, range(start, start + len(values)))) for start in (0, 1))
    has_index = first[0] == "" and all(cells[0] for cells in body)
    if has_word_over_values(first, body):
        return True if is_counting and len(values) > 1 else None
    if not is_counting or (len(values) == 1 and len(first) > 1 and not has_index):
        return False
    columns = [[cells[place] for cells in body if cells[place]] for place in places]
    have_points = [bool(cells) and not any(cell.lstrip("-").isdigit() for cell in cells) for cells in columns]
    has_words = any(cells and not any(map(is_value, cells)) for cells in columns)
    # A program that writes 2.0 in the rows would not have written 2 in a first row.
    writes_zeros = any(cell[-2:] in (".0", ",0") for cells in columns for cell in cells)
    are_floats = (any(have_points) and writes_zeros) or (all(have_points) and len(values) > 3)
    if has_index or has_words or are_floats:
        return True
    return None if values[0] == "0" or len(values) > 2 or all(have_points) else False


def _holds_values(cells: Fields) -> bool:
    present = [cell for cell in cells if cell and cell not in MISSING]
    return 2 * sum(map(is_value, present)) > len(present)
