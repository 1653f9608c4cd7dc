"""Cells that were taken for one string id each, but would only be counted as unknown ones."""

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
    """`a|b` is a list if it is no key, no cell like it is, and `a` or `b` is."""
    rows = np.flatnonzero(matches(cells, _MARKS))[:_CELLS_TO_TRY].tolist()
    texts = {row: cells[row].as_py() for row in rows}
    pieces = {row: list(filter(None, re.split(_MARKS, text))) for row, text in texts.items()}
    keys = among_keys([*texts.values(), *chain.from_iterable(pieces.values())]) if rows else set()
    in_keys = {mark for text in keys.intersection(texts.values()) for mark in re.findall(_MARKS, text)}
    for row, text in texts.items():
        marks = [mark for mark in re.findall(_MARKS, text) if mark not in in_keys]
        if marks and 2 * sum(piece in keys for piece in pieces[row]) >= max(1, len(pieces[row])):
            is_separator = marks[0] in SEPARATORS
            remedy = f"pass --list-separator {marks[0]!r}" if is_separator else "write every cell as [...]"
            raise RowError(
                row,
                f"{shown(text)} is no key. If it is a list, {remedy}. If not, pass --list-separator none.",
            )
    return reject_rounded_ids(cells)
