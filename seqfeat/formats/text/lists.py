"""These functions parse lists that are written in cells of text, and catch those that were left unparsed."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqfeat.data.arrays import Texts, text_bytes, to_arrow_bool, valid_mask, with_nulls
from seqfeat.data.ragged import Ragged, map_entries, to_arrow_lists
from seqfeat.errors import DataError, RowError, shown
from seqfeat.formats.text.numerals import CUT_SHORT, contains_any, is_written, matches, reject_rounded_ids
from seqfeat.formats.text.samples import MISSING, SEPARATORS

_NO_LIST = f"^({'|'.join(map(re.escape, (*MISSING, 'nan', 'NaN')))})$"
_ENCLOSED = r"(?s)^(\[.*\]|\(.*\)|\{.*\})$"
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_PLAINLY_QUOTED = r"""^(('[^'"\\]*'|"[^'"\\]*")(,\s*|\s+|$))*$"""
_ENTRY = re.compile(rf"""(?s)\s*(?:[bu]?({_QUOTED})|([^,'"\[\]{{}}]*?(?:\w'\w[^,"\[\]{{}}]*?)?))\s*(?:,|$)""")
_SPACED_ENTRY = re.compile(rf"""\s*(?:[bu]?({_QUOTED})|([^\s,'"\[\]{{}}]+))(?:\s*,|\s+|$)""", re.S)
_ELLIPSIS = "^(\\.\\.\\.|\u2026)( \\d+ more.*)?$"
_SPREADSHEET_CELL = 32_767  # characters, after which Excel drops the rest
_BETWEEN_LISTS = "\x1f"
_MARKS = r"[|;,^ \[\]{}()'\"]"
_CELLS_TO_TRY = 200


def parse_bracketed(cells: pa.Array, depth: int, separator: str | None) -> pa.Array:
    """Parse lists as Python, NumPy, JSON, Spark and PostgreSQL print them. Nested lists hold numbers."""
    cells = pc.ascii_trim_whitespace(cells.cast(pa.large_string()))
    if contains_any(cells, b"("):
        cells = pc.replace_substring_regex(cells, r"^set\(\)$", "{}")
        cells = pc.replace_substring_regex(cells, r"np\.\w+\(([^()]*)\)", r"\1")
        cells = pc.replace_substring_regex(cells, r"(?:array|tensor)\((\[[^()]*\])[^()]*\)", r"\1")
    if (is_bare := valid_mask(cells) & ~matches(cells, _ENCLOSED)).any():
        cells = with_nulls(cells, ~matches(cells, _NO_LIST))
        if (is_bare := is_bare & valid_mask(cells)).any():
            raise _unclosed_error(cells, int(is_bare.argmax()))
    inner = pc.binary_slice(cells.view(pa.large_binary()), 1, -1).view(pa.large_string())
    inner = pc.ascii_rtrim(pc.ascii_trim_whitespace(inner), ",")
    if depth > 1:
        marked = pc.replace_substring_regex(
            inner, r"([\])}]|None|null|undefined)[\s,]+", rf"\1{_BETWEEN_LISTS}"
        )
        lists = _split(marked, _BETWEEN_LISTS)
        return map_entries(lists, lambda each: parse_bracketed(each, depth - 1, None))
    if contains_any(inner, b"'\""):
        is_plain = not (valid_mask(inner) & ~matches(inner, _PLAINLY_QUOTED)).any()
        return _split_at_quotes(inner) if is_plain else _split_one_by_one(inner)
    if separator and separator.strip():
        inner = pc.replace_substring(inner, separator, ",")
    return _split_unquoted(inner)


def parse_separated(cells: pa.Array, separator: str) -> pa.Array:
    """Parse lists that have `separator` between their entries, and perhaps after the last."""
    if (is_cut := (np.diff(text_bytes(cells)[0]) == _SPREADSHEET_CELL)).any():
        raise RowError(int(is_cut.argmax()), "the cell has 32,767 characters: a spreadsheet cut it short.")
    cells = pc.ascii_trim_whitespace(cells)
    if not separator.strip():
        return _split(cells, separator if separator != " " else None)
    if (pc.ends_with(cells, separator).true_count or 0) > 0:
        cells = pc.replace_substring_regex(cells, "".join(f"\\x{{{ord(c):x}}}" for c in separator) + "$", "")
    return map_entries(_split(cells, separator), _trimmed)


def _unclosed_error(cells: pa.Array, row: int) -> RowError:
    """Return the error for a cell that is not enclosed in brackets."""
    cell = cells[row].as_py()
    if cell.endswith("..."):
        return RowError(row, CUT_SHORT)
    if cell.startswith(("[", "(", "{")):
        return RowError(row, f"the list {shown(cell)} is cut short: its bracket is not closed.")
    remedy = "If each cell is one value, pass --list-separator none."
    return RowError(row, f"{shown(cell)} is not a list in brackets, as other cells are. {remedy}")


def _split(cells: pa.Array, separator: str | None) -> pa.Array:
    """Split each cell at `separator`, or else at runs of spaces. An empty cell has no entries."""
    written = with_nulls(cells, is_written(cells))
    lists = pc.split_pattern(written, separator) if separator else pc.ascii_split_whitespace(written)
    return Ragged.of_lists(lists).to_arrow(valid_mask(cells))


def _trimmed(entries: pa.Array) -> pa.Array:
    entries = pc.ascii_trim_whitespace(entries)
    return with_nulls(entries, is_written(entries))


def _split_unquoted(inner: pa.Array) -> pa.Array:
    """Split lists with no quotes: at commas, or at spaces between numbers. `[New York]` is one string."""
    if (is_spaced := matches(inner, r"^([-+]?(nan|inf|None|[\d.][\d.eE+-]*)(\s+|$)){2,}$")).any():
        if not contains_any(inner, b",") and (is_spaced == matches(inner, r"\s")).all():
            return map_entries(_split(inner, None), _clean_entries)
        inner = pc.if_else(to_arrow_bool(is_spaced), pc.replace_substring_regex(inner, r"\s+", ","), inner)
    return map_entries(_split(inner, ","), lambda entries: _clean_entries(_trimmed(entries)))


def _clean_entries(entries: pa.Array) -> pa.Array:
    """Turn the unquoted words for null into nulls, and raise for a nested list or an ellipsis."""
    if contains_any(entries, b"[]{}") and (is_nested := matches(entries, r"[\[\]{}]")).any():
        raise RowError(int(is_nested.argmax()), "the cell holds lists or objects, where others hold values.")
    if contains_any(entries, b".\xe2") and (is_gap := matches(entries, _ELLIPSIS)).any():
        raise RowError(int(is_gap.argmax()), CUT_SHORT)
    if not contains_any(entries, b"nN"):
        return entries
    return with_nulls(entries, ~matches(entries, "^(None|null|NULL|<NA>|undefined)$"))


def _split_at_quotes(inner: pa.Array) -> pa.Array:
    """Split lists whose entries are all quoted, with no escapes or quotes inside."""
    fragments = Ragged.of_lists(_split(pc.replace_substring(inner, '"', "'"), "'"))
    places = np.arange(len(fragments.entries)) - np.repeat(fragments.starts, fragments.lengths)
    return fragments.where(places % 2 == 1).to_arrow(valid_mask(inner))


def _split_one_by_one(inner: pa.Array) -> pa.Array:
    """Split lists in Python, for escapes, nulls among strings, and strings that are only partly quoted."""
    rows = []
    for row, cell in enumerate(inner.to_pylist()):
        try:
            rows.append(_parse_entries(row, cell or ""))
        except (ValueError, SyntaxError):
            raise RowError(row, f"{shown(f'[{cell}]')} is not a list of numbers or strings.") from None
    flat = [entry for entries in rows for entry in entries]
    entries = Texts.of(entry or b"" for entry in flat).to_arrow()
    offsets = np.cumsum([0, *map(len, rows)])
    is_entry = np.array([entry is not None for entry in flat], np.bool_)
    return to_arrow_lists(offsets, with_nulls(entries, is_entry), valid_mask(inner))


def _parse_entries(row: int, cell: str) -> list[bytes | None]:
    """Return the entries of one list, without its brackets. Raise `ValueError` if it is malformed."""
    entries: list[bytes | None] = []
    is_spaced = "," not in re.sub(_QUOTED, "", cell) and re.match(r"[bu]?['\"]|None", cell)
    pattern = _SPACED_ENTRY if is_spaced else _ENTRY
    position = 0
    while position < len(cell):
        if not (found := pattern.match(cell, position)):
            raise ValueError(cell)
        quoted, bare = found.groups()
        if bare == "...":
            raise RowError(row, CUT_SHORT)
        is_null = bare in ("", "None", "null", "NULL", "<NA>", "nan", "undefined")
        entries.append(None if is_null else (bare or _unescaped(quoted)).encode())
        position = found.end()
    return entries


def _unescaped(quoted: str) -> str:
    """Return the value of a string literal of JSON or Python."""
    if "\\" not in quoted:
        return quoted[1:-1]
    try:
        return str(json.loads(quoted, strict=False))  # which joins surrogate pairs, as Python does not
    except ValueError:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(quoted))


def refuse_unsplit_categories(categories: pa.Array, place: str, flag: str) -> None:
    """Raise if one of some distinct categories is nothing but others with a separator between them."""
    joined = categories.filter(to_arrow_bool(matches(categories, _MARKS)))[:_CELLS_TO_TRY].to_pylist()
    for text in joined:
        marks, entries = re.findall(_MARKS, text), Texts.of(map(str.strip, re.split(_MARKS, text))).to_arrow()
        if marks[0] in SEPARATORS and pc.all(pc.is_in(entries, categories.cast(entries.type))).as_py():
            cause = f"{shown(text)} could be a list of other categories"
            raise DataError(
                f"{place}: {cause}. If it is, pass {flag} {marks[0]!r}. If not, pass {flag} none."
            )


def reject_separators(cells: pa.Array) -> pa.Array:
    """Return cells that are to be hashed, or raise for one that could be a list or a rounded id."""
    if len(rows := np.flatnonzero(matches(cells, f"[{SEPARATORS}]"))):
        text = cells[int(rows[0])].as_py()
        mark = next(each for each in text if each in SEPARATORS)
        remedy = f"If it is a list, pass --list-separator {mark!r}. If not, pass --list-separator none."
        raise RowError(rows[0], f"{shown(text)} would be hashed as one id. {remedy}")
    return reject_rounded_ids(cells)


def reject_unsplit_lists(cells: pa.Array, among_keys: Callable[[Sequence[str]], set[str]]) -> pa.Array:
    """Return the cells, or raise for one that looks like a list of keys or like a rounded id.

    Either would only count as an unknown id. `a|b` looks like a list if no cell with a `|` is a key, and at
    least half of its entries (`a` and `b`) are keys.
    """
    rows = np.flatnonzero(matches(cells, _MARKS))[:_CELLS_TO_TRY].tolist()
    texts = {row: cells[row].as_py() for row in rows}
    entries = {row: list(filter(None, re.split(_MARKS, text))) for row, text in texts.items()}
    keys = among_keys([*texts.values(), *chain.from_iterable(entries.values())]) if rows else set()
    in_keys = {mark for text in keys.intersection(texts.values()) for mark in re.findall(_MARKS, text)}
    for row, text in texts.items():
        marks = [mark for mark in re.findall(_MARKS, text) if mark not in in_keys]
        if marks and 2 * sum(entry in keys for entry in entries[row]) >= max(1, len(entries[row])):
            is_separator = marks[0] in SEPARATORS
            remedy = f"pass --list-separator {marks[0]!r}" if is_separator else "write every cell as [...]"
            cause = f"{shown(text)} is not a key of the table."
            raise RowError(row, f"{cause} If it is a list, {remedy}. If not, pass --list-separator none.")
    return reject_rounded_ids(cells)
