"""Whether the first line of delimited text names the columns."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from seqfeat.errors import UsageError, shown
from seqfeat.formats.text.options import TextOptions
from seqfeat.formats.text.samples import MISSING, NUMBER

# A number, several with one mark between them, or anything in brackets.
_VALUE = re.compile(rf"(?:{NUMBER})(?:(?:[|; ]|, ?)(?:{NUMBER}))*+|\[[\s\S]*\]|\{{.*\}}", re.IGNORECASE)

Fields = Sequence[str]


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def names_values(first: Fields, body: Sequence[Fields]) -> bool:
    """Whether a word stands over a column of values."""
    return any(
        name and name not in MISSING and not is_value(name) and _holds_values(cells)
        for name, *cells in zip(first, *body, strict=True)
    )


class HeaderGuess(NamedTuple):
    is_header: bool
    is_sure: bool = True

    def doubt(self, file: str, line: str, options: TextOptions) -> str:
        taken, other = ("the header", "no") if self.is_header else ("data", "yes")
        same, flag = "yes" if self.is_header else "no", options.header_flag
        return (
            f"{file}: {shown(line)} was taken for {taken}. If that is wrong, pass {flag} {other}. "
            f"If it is right, {flag} {same} silences this."
        )


def judge_header(
    file: str, first: Fields, body: Sequence[Fields], options: TextOptions, delimiter: bytes
) -> HeaderGuess:
    if options.header is not None:
        return HeaderGuess(options.header == "yes")
    places = [place for place, cell in enumerate(first) if is_value(cell)]
    is_named = bool(options.named) and set(options.named) <= set(first)
    if not places and (names_values(first, body) or is_named):
        return HeaderGuess(True)
    if not places and options.holds == "anything":
        return HeaderGuess(True, is_sure=not body or len(first) != 2)  # two words could be an edge
    if places and options.holds == "edges" and is_named:
        return HeaderGuess(True, is_sure=len(places) < len(first))
    found = _despite_values(first, body, places) if places else options.is_header(first)
    if found is not None:
        return HeaderGuess(found)
    # Rows' columns are always named, so there a wrong guess cannot pass unnoticed.
    if is_named or options.holds in ("rows", "events"):
        return HeaderGuess(True)
    if options.may_be_edges and len(places) == len(first):
        return HeaderGuess(False, is_sure=delimiter != b",")  # many an edge list begins with 0 and 1
    if options.holds == "anything":
        return HeaderGuess(True, is_sure=False)
    flag = options.header_flag
    remedy = f"Pass {flag} yes or {flag} no." if flag else "Give it a header of words."
    raise UsageError(f"{file} begins with {shown(' '.join(first))}, which may be a header or data. {remedy}")


def _despite_values(first: Fields, body: Sequence[Fields], places: list[int]) -> bool | None:
    """pandas numbers the columns that have no names, and leaves the name of its index empty."""
    values = [first[place] for place in places]
    is_counting = values in (list(map(str, range(start, start + len(values)))) for start in (0, 1))
    has_index = first[0] == "" and all(cells[0] for cells in body)
    if names_values(first, body):
        return True if is_counting and len(values) > 1 else None
    if not is_counting or (len(values) == 1 and len(first) > 1 and not has_index):
        return False
    columns = [[cells[place] for cells in body if cells[place]] for place in places]
    have_points = [bool(cells) and not any(cell.lstrip("-").isdigit() for cell in cells) for cells in columns]
    has_words = any(cells and not any(map(is_value, cells)) for cells in columns)
    # A writer of 2.0 would not have written the first line's 2.
    writes_zeros = any(cell[-2:] in (".0", ",0") for cells in columns for cell in cells)
    if (
        has_index
        or has_words
        or (any(have_points) and writes_zeros)
        or (all(have_points) and len(values) > 3)
    ):
        return True
    return None if values[0] == "0" or len(values) > 2 or all(have_points) else False


def _holds_values(cells: Fields) -> bool:
    written = [cell for cell in cells if cell and cell not in MISSING]
    return 2 * sum(map(is_value, written)) > len(written)
