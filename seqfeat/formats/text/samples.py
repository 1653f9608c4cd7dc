"""What a few cells of a column look like."""

import re
from collections.abc import Sequence

NUMBER = r"[-+]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|nan|inf|infinity)"
# What databases, R, pandas and spreadsheets write for no value. Only where a number is due is it null.
MISSING = ("", "NA", "N/A", "#N/A", "<NA>", "NULL", "null", "None", r"\N")
SEPARATORS = "|;, ^"

_WRAPPER = r"(?:array|tensor)\("
_OPENING = re.compile(rf"(?:(?:{_WRAPPER})?[\[({{]\s*(?:(?:None|null),?\s*)*)+")
_WORDS_IN_BRACKETS = re.compile(r"[\[(][^\[\]()'\"]*[\])][^\])]")  # such as `[CLS] a b [SEP]`


def written(cells: Sequence[str]) -> list[str]:
    return [cell for cell in map(str.strip, cells) if cell not in MISSING]


def is_number(cell: str) -> bool:
    return bool(re.fullmatch(NUMBER, cell, re.IGNORECASE))


def bracket_depth(cells: Sequence[str]) -> int:
    """0 unless most are lists in brackets."""
    cells = [cell for cell in written(cells) if cell.lower() not in ("nan", "set()")]
    openings = [
        re.sub(_WRAPPER, "", found[0])
        for cell in cells
        if (found := _OPENING.match(cell)) and not _WORDS_IN_BRACKETS.match(cell)
    ]
    if 2 * len(openings) <= len(cells):
        return 0
    return min(3, max(sum(map(opening.count, "[({")) for opening in openings))


def vector_separator(cells: Sequence[str]) -> str | None:
    """What stands between the numbers, if the first cell holds several. `1,5` could be one."""
    cell = next(iter(written(cells)), "")
    if re.fullmatch(r"-?\d+(,\d+|(,\d{3})+)", cell):
        return None
    for separator in SEPARATORS:
        pieces = cell.rstrip(separator).split(separator.strip() or None)
        if len(pieces) > 1 and all(is_number(piece.strip()) or piece == "..." for piece in pieces):
            return separator
    return None


def list_separator(cells: Sequence[str]) -> str | None:
    """One that the cells seem to have: a bar between anything, or any between numbers."""
    found = (vector_separator([cell]) or ("|" if "|" in cell else None) for cell in cells)
    return next(filter(None, found), None)


def holds_vectors(cells: Sequence[str]) -> bool:
    if not bracket_depth(cells):
        return vector_separator(cells) is not None
    pieces = re.split(r"[\s,\[\](){}]+|array|tensor|np\.\w+", written(cells)[0][:200])
    return is_number(next(filter(None, pieces), ""))


def holds_numbers(cells: Sequence[str]) -> bool:
    """Though a few may be bad."""
    cells = written(cells)
    return 2 * sum(is_number(cell.replace(",", ".", 1)) for cell in cells) >= len(cells)
