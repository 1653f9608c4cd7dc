"""Which dialect the first lines of delimited text are in."""

import re
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from seqfeat.formats.text.dialect import BLANKS, NO_DELIMITER, QUOTINGS, Dialect, Line
from seqfeat.formats.text.header import is_value, names_values
from seqfeat.formats.text.options import TextOptions

DELIMITERS = (b"\t", b";", b",", b"|", BLANKS)  # where several fit, the first is meant
SAMPLE_LINES = 50
_SAMPLE_CELLS = 20_000


class DialectScore(NamedTuple):
    dialect: Dialect
    lines: list[Line]  # the first few that are not blank
    width: int  # the cells that most of them have
    score: int  # and how many do

    @property
    def holds_only_values(self) -> bool:
        return all(is_value(cell) for line in self.lines if not line.is_comment for cell in line.cells or ())


def choose_dialect(head: bytes, is_all: bool, options: TextOptions) -> DialectScore:
    """The one under which most lines have the same number of cells."""
    if stated := re.match(rb'"?sep=(.)"?\r*\n', head, re.IGNORECASE):  # for Excel
        candidates = [Dialect(stated[1] if stated[1] in DELIMITERS else b",")]
    elif re.search(rb"(?m)^[^\s#]\S* \S+ \{(?:'.*)?\}\r?$", head[:4096]) and options.may_be_edges:
        candidates = [Dialect(BLANKS, ends_in_dict=True)]
    else:
        candidates = [Dialect(mark) for mark in DELIMITERS if mark in head]
    fits = [_fit(dialect, head, is_all) for dialect in candidates]
    best = max(fits, key=lambda fit: fit.score, default=None)
    if best and best.dialect.delimiter == b"\t" and options.may_be_edges and BLANKS in head:
        spaced = fits[-1]  # KONECT mixes spaces and tabs
        best = (
            spaced
            if spaced.score == best.score and spaced.width > best.width and spaced.holds_only_values
            else best
        )
    if best and best.score and (options.holds == "edges" or not _is_one_column(best, options)):
        return best
    return _fit(Dialect(NO_DELIMITER), head, is_all)


def _fit(dialect: Dialect, head: bytes, is_all: bool) -> DialectScore:
    # In a CSV file a stray quote is a fault. With tabs or spaces, it is how text was left unquoted.
    quotings = [name for name in QUOTINGS if name != "none" or dialect.delimiter not in b",;"]
    tries = [replace(dialect, quoting=name) for name in quotings if name != "backslash" or b'\\"' in head]
    samples = [_sample(each, head, is_all) for each in (tries if b'"' in head else tries[:1])]
    faults = [sum(line.cells is None and not line.is_comment for line in sample) for sample in samples]
    best = faults.index(min(faults))
    if tries[-1].quoting == "none" and any(line.hides_rows(dialect.delimiter) for line in samples[best]):
        best = -1
    dialect, lines = tries[best], samples[best]
    data = [line for line in lines if not line.is_comment] or lines
    counts = Counter(len(line.cells) for line in reversed(data) if line.cells and len(line.cells) > 1)
    width, score = counts.most_common(1)[0] if counts else (1, 0)
    return DialectScore(dialect, lines, width, score)


def _sample(dialect: Dialect, head: bytes, is_all: bool) -> list[Line]:
    lines: list[Line] = []
    data_lines = cells = 0
    for line in dialect.lines(head):
        if line.cells is None and not is_all and head.count(b'"', line.end) == 0:
            break  # the head ends inside its quotes
        if line.text.strip(b" \t,;"):
            lines.append(line)
            data_lines += not line.is_comment
            cells += len(line.cells or ())
        if data_lines >= SAMPLE_LINES or (data_lines > 4 and cells > _SAMPLE_CELLS):
            break
    return lines


def _is_one_column(fit: DialectScore, options: TextOptions) -> bool:
    """A lone word over lines such as `1|2|3` is their name. Over a header, it is a title."""
    dialect, lines, width, _ = fit
    rows = [line.cells or [] for line in lines if not line.is_comment]
    if not rows or len(rows[0]) != 1 or lines[0].states_delimiter:
        return False
    table = [cells for cells in rows if len(cells) == width]
    after_titles = len(rows) - rows.index(table[0])
    if len(table) < 0.9 * after_titles or any(map(is_value, rows[0])):
        return True
    is_separator = dialect.delimiter.decode() == options.separator
    return not names_values(table[0], table[1:]) and (
        is_separator or any(is_value(cell.strip("[]")) for cell in table[0])
    )
