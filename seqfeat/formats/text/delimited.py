"""Rows from CSV, TSV and text in columns."""

import functools
import operator
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.context import warn
from seqfeat.data.arrays import Array, to_arrow_bool, valid_mask
from seqfeat.data.span import AS_WRITTEN, CsvInfo
from seqfeat.errors import listed
from seqfeat.formats.text.blocks import BlockReader, scan
from seqfeat.formats.text.column_types import CandidateTypes, TypeInference, cast_cells, examine
from seqfeat.formats.text.csv_layout import guess_layout
from seqfeat.formats.text.file import TextFile
from seqfeat.formats.text.numerals import matches
from seqfeat.formats.text.options import TextOptions
from seqfeat.storage.files import File


class _Finding(NamedTuple):
    evidence: list[TypeInference]
    is_blank: Array  # for each row, whether it has no value
    hides_rows: bool


class DelimitedReader(BlockReader[_Finding]):
    def __init__(self, path: File, options: TextOptions) -> None:
        text = TextFile(path)
        self._options, self._outline = options, guess_layout(text, options)
        super().__init__(text, self._outline.start, holds_rows=options.is_read_whole)
        self.evidence = [TypeInference()] * len(self._outline.names)
        self._blank_rows = self._last_blank_rows = 0
        self._may_hide_rows = False
        # In rows, `1,5` could as well be a list.
        may_be_decimal = options.is_read_whole or options.has_single_values
        self._commas = self._outline.dialect.delimiter == b";" or (None if may_be_decimal else False)

    def whole(self, data: bytes) -> int:
        return self._outline.dialect.whole(data)

    def survey(self, data: bytes) -> tuple[pa.RecordBatch, _Finding]:
        columns = self._cells(data)
        found = [examine(cells, self._options.separator, self._commas) for cells in columns]
        batch = pa.RecordBatch.from_arrays([array for _, array in found], self._outline.names)
        return batch, _Finding(
            [evidence for evidence, _ in found], _is_blank(columns), self._hides_rows(data, columns)
        )

    def note(self, finding: _Finding) -> None:
        self.evidence = [one & other for one, other in zip(self.evidence, finding.evidence, strict=True)]
        self._may_hide_rows |= finding.hides_rows
        self._blank_rows += int(finding.is_blank.sum())
        if finding.is_blank.all():
            self._last_blank_rows += len(finding.is_blank)
        else:
            self._last_blank_rows = int(finding.is_blank[::-1].argmin())

    def settle(self, evidence: dict[str, TypeInference]) -> None:
        """`evidence` is that of all parts."""
        outline, names = self._outline, list(self._outline.names)
        while (
            len(names) > 1
            and names[-1] in outline.unnamed
            and evidence[names[-1]].kind == CandidateTypes.NULL
        ):
            names.pop()  # spreadsheets end lines with empty cells
        if len(outline.names) > 1:  # and sheets with empty rows
            self.leave_out_last(self._last_blank_rows)
        self._settled = evidence
        fields = [(name, evidence[name].type) for name in names]
        self.schema = pa.schema(fields + [(name + AS_WRITTEN, pa.string()) for name in dict.fromkeys(names)])
        separated = frozenset(name for name in names if evidence[name].has_separator)
        self.csv = CsvInfo(outline.has_header, separated, has_decimal_commas=self._commas is True)
        self._warn_of_doubts(names)

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        cells = dict(zip(self._outline.names, self._cells(data), strict=True))
        arrays = [
            cast_cells(cells[name], self._settled[name])
            if name in cells
            else cells[name.removesuffix(AS_WRITTEN)]
            for name in columns
        ]
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    def _cells(self, data: bytes) -> list[pa.Array]:
        columns = self._outline.dialect.cells(data, len(self._outline.names))
        # Elsewhere a row's position counts, so it stays.
        if self._options.holds == "edges" and (is_blank := _is_blank(columns)).any():
            return [cells.filter(to_arrow_bool(~is_blank)) for cells in columns]
        return columns

    def _hides_rows(self, data: bytes, columns: list[pa.Array]) -> bool:
        if self._outline.dialect.delimiter != b"\t" or b'"' not in data:
            return False
        return any((matches(cells, "\n") & matches(cells, "\t")).any() for cells in columns)

    def _warn_of_doubts(self, names: list[str]) -> None:
        last = self._last_blank_rows if len(self._outline.names) > 1 else 0
        if self._blank_rows > last and not self._options.is_read_whole:
            warn(f"{self.name} has lines with no value, {self._blank_rows - last:,} in all. Each gave a row.")
        if last and not self._options.is_read_whole:
            warn(f"{self.name} ends in lines with no value, {last:,} in all. They gave no rows.")
        if self._may_hide_rows:
            warn(
                f"{self.name} has a quoted cell with tabs and line breaks in it. "
                "If its quotes are stray ones, it has swallowed rows."
            )
        commas, points = (
            [name for name in names if self._settled[name].kind == kind]
            for kind in (CandidateTypes.COMMAS, CandidateTypes.POINTS)
        )
        if commas and (
            points := [name for name in points if CandidateTypes.COMMAS not in self._settled[name].fits]
        ):
            warn(
                f"{self.name} has decimal commas in {listed(commas)}, but points in {listed(points)}. "
                "Those were read as decimal points, and not as marks of thousands."
            )


def _is_blank(columns: list[pa.Array]) -> Array:
    if not all(cells.null_count for cells in columns):
        return np.zeros(len(columns[0]), np.bool_)
    return ~functools.reduce(operator.or_, map(valid_mask, columns))


def open_delimited(paths: Sequence[File], options: TextOptions) -> list[DelimitedReader]:
    """A column has one type in all parts, so that a key is not a number in some and text in others."""
    readers = [DelimitedReader(path, options) for path in paths]
    scan([reader for reader in readers if reader.evidence])
    evidence: dict[str, TypeInference] = defaultdict(TypeInference)
    for reader in readers:
        for name, own in zip(reader._outline.names, reader.evidence, strict=True):
            evidence[name] &= own
    for reader in readers:
        reader.settle(evidence)
    return readers
