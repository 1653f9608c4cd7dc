"""This module catches lists that were read as one string id each, and would only count as unknown ids."""

import re
from collections.abc import Callable, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa

from seqfeat.errors import RowError, shown
from seqfeat.formats.text.numerals import matches, reject_rounded_ids
from seqfeat.formats.text.samples import SEPARATORS

_MARKS = r"[|;,^ \[\]{}()'\"]"
_CELLS_TO_TRY = 200


def reject_unsplit_lists(cells: pa.Array, among_keys: Callable[[Sequence[str]], set[str]]) -> pa.Array:
    """Return the cells, or raise for one that looks like a list of keys or like a rounded id.

    `a|b` looks like a list if no cell with a `|` is a key, but at least half of its entries are.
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
