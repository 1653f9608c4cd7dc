"""This module splits delimited text into records and cells, given its dialect."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from seqfeat.data.arrays import edge_bytes, plain_array
from seqfeat.errors import RowError, shown
from seqfeat.formats.text.file import end_of_last_line
from seqfeat.frozen import Frozen

BLANKS = b" "  # as a delimiter: any run of spaces and tabs
NO_DELIMITER = b"\x1f"  # of a single column
QUOTINGS = {
    "doubled": rb'"(?:[^"]++|"")*+"',
    "backslash": rb'"(?:[^"\\]++|\\[\s\S]|"")*+"',  # Spark's default
    "none": rb"(?!)",
}
TRAILING_COMMENT = rb"(?<=[0-9])[ \t]++#(?: [^\r\n]*+|(?=[\r\n]))"  # after a row of numbers
_MAX_CUT_RECORD = 1 << 20
_LINE_END = rb"(?:\r*\n|\r(?=[^\r\n]))"


class Line(NamedTuple):
    """A line is one of a file's first records, from which its layout is guessed."""

    end: int
    text: bytes
    cells: list[str] | None  # None where its quotes are wrong

    @property
    def is_comment(self) -> bool:
        return self.text.startswith((b"#", b"%"))

    @property
    def states_delimiter(self) -> bool:
        return self.text.lower().startswith((b"sep=", b'"sep='))

    def hides_rows(self, delimiter: bytes) -> bool:
        """Return True if two stray quotes have joined lines that would each be a whole row."""
        counts = [line.count(delimiter) for line in self.text.split(b"\n")]
        return len(counts) > 1 and set(counts) == {len(self.cells or ()) - 1}


class Dialect(Frozen):
    """A dialect says how a file separates, quotes and comments its cells."""

    delimiter: bytes
    quoting: str = "doubled"
    comments: bytes | None = None  # the pattern that starts a comment, if comments may lie among the rows
    ends_in_dict: bool = False  # as NetworkX writes an edge's attributes
    has_trailing_comments: bool = False  # whether a comment may also end a row

    @property
    def _marks(self) -> bytes:
        return rb" \t" if self.delimiter == BLANKS else re.escape(self.delimiter)

    @property
    def _cell(self) -> bytes:
        """Return the pattern of one cell, quoted or not."""
        pad = b"" if self.delimiter == BLANKS else b" *+"
        unquoted = rb"[^%b\r\n]*+" % self._marks
        if self.quoting == "none":
            return unquoted
        cell = rb'%b%b%b|(?!%b")%b' % (pad, QUOTINGS[self.quoting], pad, pad, unquoted)
        return rb"\{[^\r\n]*\}|" + cell if self.ends_in_dict else cell

    @property
    def _record(self) -> bytes:
        record = rb"(?>%b)(?:[%b](?>%b))*+%b" % (self._cell, self._marks, self._cell, _LINE_END)
        return record if self.comments is None else rb"(?:%b.*\n|%b)" % (self.comments, record)

    def end_of_last_record(self, data: bytes, is_last: bool) -> int:
        """Return where the valid records end. Arrow would read on past a quote that is never closed."""
        if self.quoting == "none" or b'"' not in data:
            return end_of_last_line(data)
        own, *others = (dialect._valid_length(data) for dialect in self._variants(data))
        # A record that the block's end has merely cut short is no sign of another dialect.
        return own if others and not is_last and self._may_go_on(data[own:]) else max([own, *others])

    def _may_go_on(self, rest: bytes) -> bool:
        """Return whether some text is the start of a valid record, and not a long one."""
        endings = (b"\n", b'"\n')
        return len(rest) < _MAX_CUT_RECORD and any(self._valid_length(rest + each) for each in endings)

    def _valid_length(self, data: bytes) -> int:
        found = re.match(rb"(?:%b)*+" % self._record, data)
        return found.end() if found else 0

    def _variants(self, data: bytes) -> list["Dialect"]:
        """Return the dialects that a block may be in, as the first escaped quote may come late in a file."""
        may_escape = self.quoting == "doubled" and b'\\"' in data
        return [self, replace(self, quoting="backslash")] if may_escape else [self]

    def lines(self, data: bytes) -> Iterator[Line]:
        """Yield each record with its cells. This is slow, so it serves only for the first few."""
        record, cell = re.compile(self._record), re.compile(rb"(%b)[%b\r\n]" % (self._cell, self._marks))
        start = 0
        while start < len(data):
            found = record.match(data, start)
            end = found.end() if found else data.index(b"\n", start) + 1
            text = data[start:end].rstrip(b"\r\n")
            cells = [each for each in cell.findall(text + b"\n") if each or self.delimiter != BLANKS]
            yield Line(end, text.strip(), list(map(self._unquoted, cells)) if found else None)
            start = end

    def _unquoted(self, cell: bytes) -> str:
        cell = cell.strip()
        if self.quoting != "none" and cell.startswith(b'"'):
            cell = cell[1:-1].replace(b'""', b'"')
        return cell.decode()

    def cells(self, data: bytes, width: int) -> list[pa.Array]:
        """Split a block into `width` columns of strings. Unquoted cells are trimmed; empty ones are null."""
        if len(variants := self._variants(data)) > 1 and self._valid_length(data) < len(data):
            return variants[1].cells(data, width)
        if self.comments is not None and (b"#" in data or b"%" in data):
            data = self._sub_unquoted(rb"^%b.*\n" % self.comments, b"", data)
            data = self._sub_unquoted(TRAILING_COMMENT, b"", data) if self.has_trailing_comments else data
        if self.delimiter == BLANKS:
            return self._parse(self._single_spaced(data), width)
        with suppress(RowError):  # for a line of spaces, or spaces before a quote
            columns = self._parse(data, width)
            if not any(map(_has_padding, columns)):
                return columns
        pad = rb" " if self.delimiter == b"\t" else rb"[ \t]"
        padding = rb"(?<![^%b\r\n])%b++|(?<!%b)%b++(?=[%b\r\n])" % (self._marks, pad, pad, pad, self._marks)
        return self._parse(self._sub_unquoted(padding, b"", data), width)

    def _single_spaced(self, data: bytes) -> bytes:
        """Rewrite a block with one space between cells, which is a delimiter that Arrow can take."""
        if self.quoting != "none" and b'"' in data:
            data = self._sub_unquoted(rb"[ \t]++", b" ", data)
            data = self._sub_unquoted(rb"^ | ?\r*$", b"", data)
        else:
            data = data.replace(b"\t", b" ").replace(b"\r", b"\n")
            while b"  " in data:
                data = data.replace(b"  ", b" ")
            data = data.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")
        return re.sub(rb" (\{.*\})\n", rb' "\1"\n', data.replace(b'"', b"'")) if self.ends_in_dict else data

    def _sub_unquoted(self, pattern: bytes, replacement: bytes, data: bytes) -> bytes:
        """Replace `pattern` everywhere but in quoted cells."""
        if self.quoting == "none" or b'"' not in data:
            return re.sub(pattern, replacement, data, flags=re.M)
        pad = b"" if self.delimiter == BLANKS else b" *+"
        quoted = rb"(?<![^%b\r\n])%b(%b)" % (self._marks, pad, QUOTINGS[self.quoting])
        return re.sub(quoted + b"|" + pattern, lambda found: found[1] or replacement, data, flags=re.M)

    def _parse(self, data: bytes, width: int) -> list[pa.Array]:
        """Parse a block with Arrow, and raise a `RowError` for a line with the wrong number of cells."""
        names = list(map(str, range(width)))
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.delimiter.decode(),
            quote_char=self.quoting != "none" and '"',
            escape_char=self.quoting == "backslash" and "\\",
            newlines_in_values=True,
            ignore_empty_lines=width > 1,
        )
        as_text = pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            check_utf8=False,
        )
        one_block = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(data or b"\n"), one_block, parsing, as_text)
        except pa.ArrowInvalid as error:
            if not (found := re.search(r"Row #(\d+): Expected \d+ columns, got (\d+): (.*)", str(error))):
                raise
            cause = f"the line {shown(found[3])} has {found[2]} cells, where others have {width}."
            raise RowError(int(found[1]) - 1, cause) from None
        return [plain_array(column) for column in table.columns]


def _has_padding(cells: pa.Array) -> bool:
    first, last = edge_bytes(cells)
    return bool(((first == 32) | (last == 32) | (first == 9) | (last == 9)).any())
