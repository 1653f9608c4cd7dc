"""What the first lines of delimited text tell: its dialect, its columns, and where its data start."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import takewhile

from seqfeat.errors import DataError, shown
from seqfeat.io.limits import MOST_COLUMNS
from seqfeat.io.names import PANDAS_INDEX, numbered
from seqfeat.io.text.dialect import BLANKS, NO_DELIMITER, QUOTINGS, Dialect, Line
from seqfeat.io.text.file import TextFile
from seqfeat.io.text.header import has_header, is_value, names_values
from seqfeat.io.text.options import TextOptions

_DELIMITERS = (b"\t", b";", b",", b"|", BLANKS)  # where several fit, the first is meant
_SAMPLE_LINES = 50
_SAMPLE_CELLS = 20_000
_EDGE_NAMES = ["src", "dst", "weight"]
_COMMENT = rb"[#%](?=[ #%\r\n])"
_COMMENT_AMONG_NUMBERS = rb"[ \t]*[#%](?![A-Z/0]+[!?,;\t])"  # but not a spreadsheet's #N/A or #REF!


@dataclass(frozen=True)
class Outline:
    dialect: Dialect
    names: list[str]
    start: int
    has_header: bool
    unnamed: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def outline_of(text: TextFile, options: TextOptions) -> Outline:
    raw, is_all = text.head()
    head = text.checked(raw)
    if max(map(raw[: raw.find(b"\n")].count, _DELIMITERS[:3])) >= MOST_COLUMNS and b'"' not in raw:
        raise _too_wide(text)
    dialect, lines, width = _choose_dialect(head, is_all, options)
    if width > MOST_COLUMNS:
        raise _too_wide(text)
    above = list(takewhile(lambda line: _is_above(line, lines, width), lines))
    table = [line for line in lines[len(above) :] if len(line.cells or ()) == width and any(line.cells or ())]
    if not table:
        return Outline(dialect, [], text.start + len(raw), has_header=False)
    first, *body = [line.cells or [] for line in table]
    is_headed = has_header(text.name, first, body, options)
    if is_headed and _is_comment(table[0]):
        first[0] = first[0].lstrip("#% ") or first[0]
    if (
        is_headed and lines[len(above)] is not table[0]
    ):  # the line that does not fit must not pass for a title
        bad = shown(lines[len(above)].text.decode())
        raise DataError(f"{text.name}: the line {bad} does not have the {width} cells that others have.")
    start = table[0].end if is_headed else lines[len(above)].start
    if head is not raw:  # each character was one byte
        start = len(head[:start].decode())

    if options.holds == "edges":
        is_numeric = any(is_value(cells[0]) for cells in body[:1] or [first])
        dialect = replace(dialect, comments=_COMMENT_AMONG_NUMBERS if is_numeric else _COMMENT)
    names = first if is_headed else [""] * width
    usual = [PANDAS_INDEX] if is_headed else _EDGE_NAMES if options.holds == "edges" else []
    defaults = [*usual, *map(numbered, range(len(usual), width))][:width]
    titles = [line for line in above if not _is_comment(line) and not line.text.lower().startswith(b"sep=")]
    warnings = []
    if titles and not (is_headed and names_values(first, body)):
        warnings.append(f"{text.name}: {shown(titles[0].text.decode())} was passed over as a title.")
    if options.holds == "edges" and is_headed and options.header is None and all(map(is_value, first)):
        warnings.append(
            f"{text.name}: {shown(table[0].text.decode())} was taken as the header. If it is an edge, pass "
            f"{options.header_flag} no. If not, {options.header_flag} yes silences this."
        )
    return Outline(
        dialect,
        [name or default for name, default in zip(names, defaults, strict=True)],
        text.start + start,
        is_headed,
        [default for name, default in zip(names, defaults, strict=True) if not name],
        warnings,
    )


def _too_wide(text: TextFile) -> DataError:
    return DataError(f"{text.name} has more columns than the limit of {MOST_COLUMNS:,}.")


def _choose_dialect(head: bytes, is_all: bool, options: TextOptions) -> tuple[Dialect, list[Line], int]:
    """The one under which most lines have the same number of cells; those lines; and that number."""
    if stated := re.match(rb'"?sep=(.)"?\r*\n', head, re.IGNORECASE):  # for Excel
        candidates = [Dialect(stated[1] if stated[1] in _DELIMITERS else b",")]
    elif re.search(rb"(?m)^[^\s#]\S* \S+ \{(?:'.*)?\}\r?$", head[:4096]) and options.holds == "edges":
        candidates = [Dialect(BLANKS, ends_in_dict=True)]
    else:
        candidates = [Dialect(mark) for mark in _DELIMITERS if mark in head]
    fits = [_fit(dialect, head, is_all) for dialect in candidates]
    score, dialect, lines, width = max(fits, key=lambda fit: fit[0], default=(0, Dialect(b","), [], 1))
    if score and (options.holds == "edges" or not _is_one_column(dialect, lines, width, options)):
        return dialect, lines, width
    return _fit(Dialect(NO_DELIMITER), head, is_all)[1:]


def _fit(dialect: Dialect, head: bytes, is_all: bool) -> tuple[int, Dialect, list[Line], int]:
    # In a CSV file a stray quote is a fault. With tabs or spaces, it is how text was left unquoted.
    quotings = [name for name in QUOTINGS if name != "none" or dialect.delimiter not in b",;"]
    tries = [replace(dialect, quoting=name) for name in quotings if name != "backslash" or b'\\"' in head]
    samples = [_sample(each, head, is_all) for each in (tries if b'"' in head else tries[:1])]
    faults = [sum(line.cells is None and not _is_comment(line) for line in sample) for sample in samples]
    dialect, lines = tries[best := faults.index(min(faults))], samples[best]
    data = [line for line in lines if not _is_comment(line)] or lines
    counts = Counter(len(line.cells) for line in reversed(data) if line.cells and len(line.cells) > 1)
    width, score = counts.most_common(1)[0] if counts else (1, 0)
    return score, dialect, lines, width


def _sample(dialect: Dialect, head: bytes, is_all: bool) -> list[Line]:
    lines: list[Line] = []
    data_lines = cells = 0
    for line in dialect.lines(head):
        if line.cells is None and not is_all and head.count(b'"', line.end) == 0:
            break  # the head ends inside its quotes
        if line.text.strip(b" \t,;"):
            lines.append(line)
            data_lines += not _is_comment(line)
            cells += len(line.cells or ())
        if data_lines >= _SAMPLE_LINES or (data_lines > 4 and cells > _SAMPLE_CELLS):
            break
    return lines


def _is_one_column(dialect: Dialect, lines: list[Line], width: int, options: TextOptions) -> bool:
    """A lone word over lines such as `1|2|3` is their name. Over a header, it is a title."""
    rows = [line.cells or [] for line in lines if not _is_comment(line)]
    if not rows or len(rows[0]) != 1 or lines[0].text.lower().startswith((b"sep=", b'"sep=')):
        return False
    table = [cells for cells in rows if len(cells) == width]
    after_titles = len(rows) - rows.index(table[0])
    if len(table) < 0.9 * after_titles or any(map(is_value, rows[0])):
        return True
    is_separator = dialect.delimiter.decode() == options.separator
    return not names_values(table[0], table[1:]) and (
        is_separator or any(is_value(cell.strip("[]")) for cell in table[0])
    )


def _is_comment(line: Line) -> bool:
    return line.text.startswith((b"#", b"%"))


def _is_above(line: Line, lines: list[Line], width: int) -> bool:
    """Whether it is a comment or a title, given that all before it are."""
    cells = line.cells or []
    after = lines[lines.index(line) + 1 :]
    below = [each.cells or [] for each in after if len(each.cells or ()) == width and not _is_comment(each)]
    if _is_comment(line):
        if len(cells) != width or (below and names_values(below[0], below[1:])):
            return True
        # What is left is a header as NumPy and SNAP write it, or a row whose first key is a hashtag.
        is_remark = line.text.startswith((b"# ", b"% ")) and (cells[0] in "#%" or any(map(is_value, cells)))
        return is_remark or bool(after and re.match(_COMMENT, after[0].text + b"\n"))
    if not below:
        return False
    if len(cells) != width:
        return not cells or not is_value(cells[0])
    # A spreadsheet pads a title with empty cells.
    is_padded = not cells[-1] and not is_value(cells[0]) and bool(cells[0])
    headers = (each for each in below[:_SAMPLE_LINES] if each[-1] or all(each[:2]))
    header = next(headers, cells)
    return is_padded and sum(map(bool, header)) > sum(map(bool, cells)) and not is_value(header[0])
