"""This module reads rows from CSV, TSV and text in columns."""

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
from seqfeat.formats.text.blocks import BlockReader, run_first_pass
from seqfeat.formats.text.column_types import TypeInference, Types, infer_type
from seqfeat.formats.text.csv_layout import guess_layout
from seqfeat.formats.text.file import TextFile
from seqfeat.formats.text.numerals import matches
from seqfeat.formats.text.options import TextOptions
from seqfeat.storage.files import File


class _Finding(NamedTuple):
    """A finding is what the first pass learns from one block."""

    types: list[TypeInference]
    is_blank: Array  # for each row, whether it has no value
    may_hide_rows: bool  # inside a quoted cell


class DelimitedReader(BlockReader[_Finding]):
    """This class reads one file of delimited text. It has no schema until `settle_types` is called."""

    def __init__(self, path: File, options: TextOptions) -> None:
        text = TextFile(path)
        self._options, self.layout = options, guess_layout(text, options)
        super().__init__(text, self.layout.start, holds_rows=options.is_read_whole)
        self.own_types = [TypeInference()] * len(self.layout.names)
        self._blank_rows = self._trailing_blank_rows = 0
        self._may_hide_rows = False
        # In rows, `1,5` could as well be a list.
        may_be_decimal = options.is_read_whole or options.has_single_values
        self._commas = self.layout.dialect.delimiter == b";" or (None if may_be_decimal else False)

    def end_of_last_record(self, data: bytes) -> int:
        return self.layout.dialect.end_of_last_record(data)

    def examine(self, data: bytes) -> tuple[pa.RecordBatch, _Finding]:
        """Infer the types of a block's columns, and look for blank rows and for rows inside quotes."""
        columns = self._cells(data)
        found = [infer_type(cells, self._options.separator, self._commas) for cells in columns]
        batch = pa.RecordBatch.from_arrays([array for _, array in found], self.layout.names)
        is_quoted_tsv = self.layout.dialect.delimiter == b"\t" and b'"' in data
        hides = is_quoted_tsv and any((matches(each, "\n") & matches(each, "\t")).any() for each in columns)
        return batch, _Finding([inference for inference, _ in found], _is_blank(columns), hides)

    def add_finding(self, finding: _Finding) -> None:
        """Narrow the file's types by a block's, and count its blank rows."""
        self.own_types = [one & other for one, other in zip(self.own_types, finding.types, strict=True)]
        self._may_hide_rows |= finding.may_hide_rows
        self._blank_rows += int(finding.is_blank.sum())
        if finding.is_blank.all():
            self._trailing_blank_rows += len(finding.is_blank)
        else:
            self._trailing_blank_rows = int(finding.is_blank[::-1].argmin())

    def settle_types(self, types: dict[str, TypeInference]) -> None:
        """Set the schema from the types of all parts, and drop the padding that spreadsheets add."""
        self._types, names = types, list(self.layout.names)
        trailing_rows = self._trailing_blank_rows if len(names) > 1 else 0
        self.drop_last_rows(trailing_rows)
        while len(names) > 1 and names[-1] in self.layout.unnamed and types[names[-1]].best == Types.NULL:
            names.pop()
        fields = [(name, types[name].type) for name in names]
        self.schema = pa.schema(fields + [(name + AS_WRITTEN, pa.string()) for name in dict.fromkeys(names)])
        separated = frozenset(name for name in names if types[name].has_separator)
        self.csv = CsvInfo(self.layout.has_header, separated, has_decimal_commas=self._commas is True)
        self._warn_of_guesses(names, trailing_rows)

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        """Parse a block in the settled types. A name that ends in `AS_WRITTEN` gets the column's text."""
        cells = dict(zip(self.layout.names, self._cells(data), strict=True))
        arrays = [
            self._types[name].cast(cells[name]) if name in cells else cells[name.removesuffix(AS_WRITTEN)]
            for name in columns
        ]
        return pa.RecordBatch.from_arrays(arrays, list(columns))

    def _cells(self, data: bytes) -> list[pa.Array]:
        """Split a block into columns. Only edges lose their blank rows: elsewhere, row numbers count."""
        columns = self.layout.dialect.cells(data, len(self.layout.names))
        if self._options.holds == "edges" and (is_blank := _is_blank(columns)).any():
            return [cells.filter(to_arrow_bool(~is_blank)) for cells in columns]
        return columns

    def _warn_of_guesses(self, names: list[str], trailing_rows: int) -> None:
        """Warn of blank lines, of quotes that may hide rows, and of mixed decimal commas and points."""
        if (inner_rows := self._blank_rows - trailing_rows) and not self._options.is_read_whole:
            warn(f"{self.name} has lines with no value, {inner_rows:,} in all. Each became a row of nulls.")
        if trailing_rows and not self._options.is_read_whole:
            warn(f"{self.name} ends in lines with no value, {trailing_rows:,} in all. They were skipped.")
        if self._may_hide_rows:
            warn(
                f"{self.name} has a quoted cell with tabs and line breaks in it. "
                "If its quotes are a mistake, several rows were read as one: remove the quotes."
            )
        commas = [name for name in names if self._types[name].best == Types.COMMAS]
        points = [name for name in names if self._types[name].fits == Types.POINTS]
        if commas and points:
            warn(
                f"{self.name} has decimal commas in {listed(commas)}, but points in {listed(points)}. "
                "The points were read as decimal points, and not as thousands separators."
            )


def _is_blank(columns: list[pa.Array]) -> Array:
    if not all(cells.null_count for cells in columns):
        return np.zeros(len(columns[0]), np.bool_)
    return ~functools.reduce(operator.or_, map(valid_mask, columns))


def open_delimited(paths: Sequence[File], options: TextOptions) -> list[DelimitedReader]:
    """Open the parts with one type for each column, so that no key is a number in some and text in others."""
    readers = [DelimitedReader(path, options) for path in paths]
    run_first_pass([reader for reader in readers if reader.layout.names])
    types: dict[str, TypeInference] = defaultdict(TypeInference)
    for reader in readers:
        for name, own in zip(reader.layout.names, reader.own_types, strict=True):
            types[name] &= own
    for reader in readers:
        reader.settle_types(types)
    return readers
