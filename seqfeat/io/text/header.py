"""Whether the first line of delimited text names the columns."""

import re
from collections.abc import Sequence

from seqfeat.errors import UsageError, shown
from seqfeat.io.text.options import TextOptions
from seqfeat.io.text.samples import MISSING, NUMBER

# A number, several with one mark between them, or anything in brackets.
_VALUE = re.compile(rf"(?:{NUMBER})(?:(?:[|; ]|, ?)(?:{NUMBER}))*+|\[[\s\S]*\]|\{{.*\}}", re.IGNORECASE)

Cells = Sequence[str]


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def names_values(first: Cells, body: Sequence[Cells]) -> bool:
    """Whether a word stands over a column of values."""
    return any(
        name and name not in MISSING and not is_value(name) and _holds_values(cells)
        for name, *cells in zip(first, *body, strict=True)
    )


def has_header(file: str, first: Cells, body: Sequence[Cells], options: TextOptions) -> bool:
    if options.header is not None:
        return options.header == "yes"
    places = [place for place, cell in enumerate(first) if is_value(cell)]
    is_named = bool(options.named) and set(options.named) <= set(first)
    if not places and (names_values(first, body) or is_named):
        return True
    if not places:
        found = options.is_header(first)
    elif options.holds == "edges" and is_named:
        found = True
    else:
        found = _despite_values(first, body, places, options)
    if found is None and places and options.holds == "rows":
        return True  # rows' columns are always named, so a wrong guess cannot pass unnoticed
    if found is None and not is_named:
        flag = options.header_flag
        remedy = f"Pass {flag} yes or {flag} no." if flag else "Give it a header of words."
        raise UsageError(
            f"{file} begins with {shown(' '.join(first))}, which may be a header or data. {remedy}"
        )
    return found is not False


def _despite_values(
    first: Cells, body: Sequence[Cells], places: list[int], options: TextOptions
) -> bool | None:
    """pandas numbers the columns that have no names, and leaves the name of its index empty."""
    values = [first[place] for place in places]
    is_counting = values == list(map(str, range(len(values)))) or (
        len(values) > 2 and values == list(map(str, range(1, len(values) + 1)))
    )
    has_index = first[0] == "" and all(cells[0] for cells in body)
    if names_values(first, body):
        return True if is_counting and len(values) > 1 else None
    if not is_counting or (len(values) == 1 and len(first) > 1 and not has_index):
        return False
    below = [cells[place] for cells in body for place in places if cells[place]]
    has_points = bool(below) and not any(cell.lstrip("-").isdigit() for cell in below)
    if has_index or (has_points and (len(values) > 3 or any(cell[-2:] in (".0", ",0") for cell in below))):
        return True
    return False if options.holds == "edges" else None  # many an edge list begins with 0,1


def _holds_values(cells: Cells) -> bool:
    written = [cell for cell in cells if cell and cell not in MISSING]
    return 2 * sum(map(is_value, written)) > len(written)
