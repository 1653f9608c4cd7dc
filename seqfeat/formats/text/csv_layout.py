"""What the first lines of delimited text tell: its columns, and where its data start."""

import re
from dataclasses import dataclass, field, replace
from itertools import takewhile

from seqfeat.context import warn
from seqfeat.data.names import PANDAS_INDEX, numbered
from seqfeat.errors import DataError, shown
from seqfeat.formats.text.dialect import BLANKS, Dialect, Line
from seqfeat.formats.text.file import TextFile
from seqfeat.formats.text.header import HeaderGuess, is_value, judge_header, names_values
from seqfeat.formats.text.options import TextOptions
from seqfeat.formats.text.sniff import DELIMITERS, DialectScore, choose_dialect
from seqfeat.storage.limits import MAX_COLUMNS

_EDGE_NAMES = ["src", "dst", "weight"]
_COMMENT = rb"[#%](?=[ #%\r\n])"
_COMMENT_AMONG_NUMBERS = rb"[ \t]*[#%](?![A-Z/0]+[!?,;\t])"  # but not a spreadsheet's #N/A or #REF!


@dataclass(frozen=True)
class CsvLayout:
    dialect: Dialect
    names: list[str]
    start: int
    has_header: bool
    unnamed: list[str] = field(default_factory=list)


def guess_layout(text: TextFile, options: TextOptions) -> CsvLayout:
    raw, is_all = text.head()
    head = text.checked(raw)
    is_too_wide = max(map(raw[: raw.find(b"\n")].count, DELIMITERS[:3])) >= MAX_COLUMNS and b'"' not in raw
    if is_too_wide or (fit := choose_dialect(head, is_all, options)).width > MAX_COLUMNS:
        raise DataError(f"{text.name} has more columns than the limit of {MAX_COLUMNS:,}.")
    dialect, lines, width, _ = fit
    above = list(takewhile(lambda line: _is_above(line, fit, options), lines))
    table = [line for line in lines[len(above) :] if len(line.cells or ()) == width and any(line.cells or ())]
    if not table:
        return CsvLayout(dialect, [], text.start + len(raw), has_header=False)
    rows = [line.cells or [] for line in table]

    start = above[-1].end if above else 0
    if above and (names := _uneven_header(text.name, above[-1], fit, rows, options)):
        verdict, above = HeaderGuess(is_header=True, is_sure=True), above[:-1]
    elif (verdict := judge_header(text.name, rows[0], rows[1:], options, dialect.delimiter)).is_header:
        if (first := lines[len(above)]) is not table[0]:
            raise _uneven_error(text.name, first, width)
        names, start = [rows[0][0].lstrip("# ") or rows[0][0], *rows[0][1:]], first.end
    else:
        names = [""] * width
    if head is not raw:  # each character was one byte
        start = len(head[:start].decode())
    if options.holds == "edges":
        is_numeric = is_value(rows[min(1, len(rows) - 1)][0])
        dialect = replace(dialect, comments=_COMMENT_AMONG_NUMBERS if is_numeric else _COMMENT)

    usual = [PANDAS_INDEX] if verdict.is_header else _EDGE_NAMES if options.holds == "edges" else []
    defaults = [*usual, *map(numbered, range(len(usual), width))][:width]
    titles = [line for line in above if not line.is_comment and not line.states_delimiter]
    if not verdict.is_sure:
        warn(verdict.doubt(text.name, table[0].text.decode(), options))
    if titles and not (verdict.is_header and names_values(names, rows[1:])):
        warn(f"{text.name}: {shown(titles[0].text.decode())} was passed over as a title.")
    return CsvLayout(
        dialect,
        [name or default for name, default in zip(names, defaults, strict=True)],
        text.start + start,
        verdict.is_header,
        [default for name, default in zip(names, defaults, strict=True) if not name],
    )


def _uneven_header(
    file: str, line: Line, fit: DialectScore, rows: list[list[str]], options: TextOptions
) -> list[str]:
    """The names in the line above the rows, if it is their header though it has more or fewer cells."""
    names = list(line.cells or ())
    if not any(map(is_value, rows[0])) or names_values(rows[0], rows[1:]) or options.header == "no":
        return []
    if line.is_comment:  # as NumPy writes a header
        is_meant = options.header == "yes" or not set(options.named).isdisjoint(names)
        return names[1:] if names[:1] == ["#"] and len(names) == fit.width + 1 and is_meant else []
    while names and not names[-1]:
        names.pop()
    if len(names) < 2 or any(map(is_value, names)):
        return []
    if len(names) <= fit.width and not any(cell for cells in rows for cell in cells[len(names) :]):
        return names + [""] * (fit.width - len(names))
    if len(names) == fit.width - 1 and line.text.count(b'"') == 2 * len(names):
        return ["", *names]  # R gives its row names no heading
    if fit.dialect.delimiter == BLANKS or options.header == "yes":
        return []
    raise _uneven_error(file, line, fit.width)


def _uneven_error(file: str, line: Line, width: int) -> DataError:
    return DataError(
        f"{file}: the line {shown(line.text.decode())} does not have the {width} cells that others have."
    )


def _is_above(line: Line, fit: DialectScore, options: TextOptions) -> bool:
    """Whether it is a comment or a title, given that all before it are."""
    cells, after = line.cells or [], fit.lines[fit.lines.index(line) + 1 :]
    below = [each.cells or [] for each in after if len(each.cells or ()) == fit.width and not each.is_comment]
    if line.is_comment:
        if len(cells) != fit.width or (below and names_values(below[0], below[1:])):
            return True
        # What is left is a header as NumPy and SNAP write it, or a row whose first key is a hashtag.
        is_remark = line.text.startswith((b"# ", b"% ")) and (cells[0] in "#%" or any(map(is_value, cells)))
        return is_remark or bool(after and re.match(_COMMENT, after[0].text + b"\n"))
    if not below or (options.header == "no" and len(cells) > 1 and not line.states_delimiter):
        return False
    if len(cells) != fit.width:
        return not cells or not is_value(cells[0])
    # A spreadsheet pads a title with empty cells.
    is_padded = not cells[-1] and not is_value(cells[0]) and bool(cells[0])
    header = next((each for each in below if each[-1] or all(each[:2])), cells)
    is_header = not any(map(is_value, header)) or names_values(
        header, below[below.index(header) + 1 :] if header in below else []
    )
    return is_padded and is_header and sum(map(bool, header)) > sum(map(bool, cells))
