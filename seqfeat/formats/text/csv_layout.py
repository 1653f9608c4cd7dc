"""This module guesses the layout of delimited text: its dialect, its column names and its first row."""

import re
from collections import Counter
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

from seqfeat.context import warn
from seqfeat.data.names import PANDAS_INDEX, numbered
from seqfeat.errors import DataError, shown
from seqfeat.formats.text.dialect import BLANKS, NO_DELIMITER, QUOTINGS, Dialect, Line
from seqfeat.formats.text.file import TextFile
from seqfeat.formats.text.header import HeaderGuess, guess_header, has_word_over_values, is_value
from seqfeat.formats.text.options import TextOptions
from seqfeat.storage.limits import MAX_COLUMNS

_DELIMITERS = (b"\t", b";", b",", b"|", BLANKS)  # where several fit, the first wins
_SAMPLE_LINES = 50
_SAMPLE_CELLS = 20_000
_EDGE_NAMES = ["src", "dst", "weight"]
_COMMENT = rb"[#%](?=[ #%\r\n])"
_COMMENT_AMONG_NUMBERS = rb"[ \t]*[#%](?![A-Z/0]+[!?,;\t])"  # but not a spreadsheet's #N/A or #REF!


class CsvLayout(NamedTuple):
    """A layout is all that is needed to split a file's rows into named columns."""

    dialect: Dialect
    names: list[str]
    start: int  # the offset of the first row
    has_header: bool
    unnamed: list[str]  # those of `names` that the file does not give


class DialectScore(NamedTuple):
    """A score says how evenly one dialect splits the first lines."""

    dialect: Dialect
    lines: list[Line]  # the first few that are not blank
    width: int  # the cells that most of them have
    score: int  # the number of lines that have so many


def guess_layout(text: TextFile, options: TextOptions) -> CsvLayout:
    """Guess a file's layout from its first lines, and warn of any guess that is not sure."""
    raw, is_all = text.head()
    head = text.checked(raw)
    is_too_wide = max(map(raw[: raw.find(b"\n")].count, _DELIMITERS[:3])) >= MAX_COLUMNS and b'"' not in raw
    if is_too_wide or (fit := _guess_dialect(head, is_all, options)).width > MAX_COLUMNS:
        raise DataError(f"{text.name} has more columns than the limit of {MAX_COLUMNS:,}.")
    dialect, lines, width, _ = fit
    above = list(takewhile(lambda line: _is_preamble(line, fit, options), lines))
    table = [line for line in lines[len(above) :] if len(line.cells or ()) == width and any(line.cells or ())]
    if not table:
        return CsvLayout(dialect, [], text.start + len(raw), has_header=False, unnamed=[])
    rows = [line.cells or [] for line in table]

    start = above[-1].end if above else 0
    if above and (names := _uneven_header(text.name, above[-1], fit, rows, options)):
        guess, above = HeaderGuess(is_header=True, is_sure=True), above[:-1]
    elif (guess := guess_header(text.name, rows[0], rows[1:], options, dialect.delimiter)).is_header:
        if (first := lines[len(above)]) is not table[0]:
            raise _uneven_error(text.name, first, width)
        names, start = [rows[0][0].lstrip("# ") or rows[0][0], *rows[0][1:]], first.end
    else:
        names = [""] * width
    if head is not raw:  # the file is Windows-1252, in which each character is one byte
        start = len(head[:start].decode())
    if options.holds == "edges":
        is_numeric = is_value(rows[min(1, len(rows) - 1)][0])
        dialect = replace(dialect, comments=_COMMENT_AMONG_NUMBERS if is_numeric else _COMMENT)

    usual = [PANDAS_INDEX] if guess.is_header else _EDGE_NAMES if options.holds == "edges" else []
    defaults = [*usual, *map(numbered, range(len(usual), width))][:width]
    titles = [line for line in above if not line.is_comment and not line.states_delimiter]
    if not guess.is_sure:
        warn(guess.warning(text.name, table[0].text.decode(), options.header_flag))
    if titles and not (guess.is_header and has_word_over_values(names, rows[1:])):
        warn(f"{text.name}: {shown(titles[0].text.decode())} was skipped as a title.")
    unnamed = [default for name, default in zip(names, defaults, strict=True) if not name]
    names = [name or default for name, default in zip(names, defaults, strict=True)]
    return CsvLayout(dialect, names, text.start + start, guess.is_header, unnamed)


def _guess_dialect(head: bytes, is_all: bool, options: TextOptions) -> DialectScore:
    """Return the dialect under which the most lines have the same number of cells."""
    if stated := re.match(rb'"?sep=(.)"?\r*\n', head, re.IGNORECASE):  # for Excel
        candidates = [Dialect(stated[1] if stated[1] in _DELIMITERS else b",")]
    elif re.search(rb"(?m)^[^\s#]\S* \S+ \{(?:'.*)?\}\r?$", head[:4096]) and options.may_be_edges:
        candidates = [Dialect(BLANKS, ends_in_dict=True)]
    else:
        candidates = [Dialect(mark) for mark in _DELIMITERS if mark in head]
    fits = [_score(dialect, head, is_all) for dialect in candidates]
    best = max(fits, key=lambda fit: fit.score, default=None)
    if best and best.dialect.delimiter == b"\t" and options.may_be_edges and BLANKS in head:
        spaced = fits[-1]  # KONECT mixes spaces and tabs
        cells = (cell for line in spaced.lines if not line.is_comment for cell in line.cells or ())
        if spaced.score == best.score and spaced.width > best.width and all(map(is_value, cells)):
            best = spaced
    if best and best.score and (options.holds == "edges" or not _is_one_column(best, options)):
        return best
    return _score(Dialect(NO_DELIMITER), head, is_all)


def _score(dialect: Dialect, head: bytes, is_all: bool) -> DialectScore:
    """Score a delimiter, with the quoting under which the fewest lines are invalid."""
    # In a CSV file a stray quote is a fault. With tabs or spaces, it is how text was left unquoted.
    quotings = [name for name in QUOTINGS if name != "none" or dialect.delimiter not in b",;"]
    tries = [replace(dialect, quoting=name) for name in quotings if name != "backslash" or b'\\"' in head]
    samples = [_first_lines(each, head, is_all) for each in (tries if b'"' in head else tries[:1])]
    faults = [sum(line.cells is None and not line.is_comment for line in sample) for sample in samples]
    best = faults.index(min(faults))
    if tries[-1].quoting == "none" and any(line.hides_rows(dialect.delimiter) for line in samples[best]):
        best = -1
    dialect, lines = tries[best], samples[best]
    data = [line for line in lines if not line.is_comment] or lines
    counts = Counter(len(line.cells) for line in reversed(data) if line.cells and len(line.cells) > 1)
    width, score = counts.most_common(1)[0] if counts else (1, 0)
    return DialectScore(dialect, lines, width, score)


def _first_lines(dialect: Dialect, head: bytes, is_all: bool) -> list[Line]:
    """Return the first lines that are not blank. `is_all` says that `head` is the whole file."""
    lines: list[Line] = []
    data_lines = cells = 0
    for line in dialect.lines(head):
        if line.cells is None and not is_all and head.count(b'"', line.end) == 0:
            break  # the head ends inside its quotes
        if line.text.strip(b" \t,;"):
            lines.append(line)
            data_lines += not line.is_comment
            cells += len(line.cells or ())
        if data_lines >= _SAMPLE_LINES or (data_lines > 4 and cells > _SAMPLE_CELLS):
            break
    return lines


def _is_one_column(fit: DialectScore, options: TextOptions) -> bool:
    """Return True if the first line names one column of cells such as `1|2|3`, and is not a title."""
    dialect, lines, width, _ = fit
    rows = [line.cells or [] for line in lines if not line.is_comment]
    if not rows or len(rows[0]) != 1 or lines[0].states_delimiter:
        return False
    table = [cells for cells in rows if len(cells) == width]
    after_titles = len(rows) - rows.index(table[0])
    if len(table) < 0.9 * after_titles or any(map(is_value, rows[0])):
        return True
    is_separator = dialect.delimiter.decode() == options.separator
    looks_like_list = is_separator or any(is_value(cell.strip("[]")) for cell in table[0])
    return looks_like_list and not has_word_over_values(table[0], table[1:])


def _uneven_header(
    file: str, line: Line, fit: DialectScore, rows: list[list[str]], options: TextOptions
) -> list[str]:
    """Return the names in the line above the rows if it is a header of another width, or else none."""
    names = list(line.cells or ())
    if not any(map(is_value, rows[0])) or has_word_over_values(rows[0], rows[1:]) or options.header == "no":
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
    text = shown(line.text.decode())
    return DataError(f"{file}: the line {text} does not have the {width} cells that others have.")


def _is_preamble(line: Line, fit: DialectScore, options: TextOptions) -> bool:
    """Return True if a line is a comment or a title, given that all the lines before it are."""
    cells, after = line.cells or [], fit.lines[fit.lines.index(line) + 1 :]
    below = [each.cells or [] for each in after if len(each.cells or ()) == fit.width and not each.is_comment]
    if line.is_comment:
        if len(cells) != fit.width or (below and has_word_over_values(below[0], below[1:])):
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
    body = below[below.index(header) + 1 :] if header in below else []
    is_header = not any(map(is_value, header)) or has_word_over_values(header, body)
    return is_padded and is_header and sum(map(bool, header)) > sum(map(bool, cells))
