"""How delimited text marks its cells, and the cells of a block of it."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.csv

from seqfeat.data.arrays import edge_bytes, plain_array
from seqfeat.errors import RowError, shown
from seqfeat.formats.text.file import whole_lines

BLANKS = b" "  # as a delimiter: any run of spaces and tabs
NO_DELIMITER = b"\x1f"  # of a single column
QUOTINGS = {
    "doubled": rb'"(?:[^"]++|"")*+"',
    "backslash": rb'"(?:[^"\\]++|\\[\s\S]|"")*+"',  # Spark's default
    "none": rb"(?!)",
}
_LINE_END = rb"(?:\r*\n|\r(?=[^\r\n]))"


class Line(NamedTuple):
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
        """Whether two stray quotes have joined lines that would each be a whole row."""
        counts = [line.count(delimiter) for line in self.text.split(b"\n")]
        return len(counts) > 1 and set(counts) == {len(self.cells or ()) - 1}


@dataclass(frozen=True)
class Dialect:
    delimiter: bytes
    quoting: str = "doubled"
    comments: bytes | None = None  # the pattern of one, where they may stand among the data
    ends_in_dict: bool = False  # as NetworkX writes an edge's attributes

    @functools.cached_property
    def _marks(self) -> bytes:
        return rb" \t" if self.delimiter == BLANKS else re.escape(self.delimiter)

    @functools.cached_property
    def _cell(self) -> bytes:
        pad = b"" if self.delimiter == BLANKS else b" *+"
        unquoted = rb"[^%b\r\n]*+" % self._marks
        if self.quoting == "none":
            return unquoted
        cell = rb'%b%b%b|(?!%b")%b' % (pad, QUOTINGS[self.quoting], pad, pad, unquoted)
        return rb"\{[^\r\n]*\}|" + cell if self.ends_in_dict else cell

    @functools.cached_property
    def _record(self) -> bytes:
        record = rb"(?>%b)(?:[%b](?>%b))*+%b" % (self._cell, self._marks, self._cell, _LINE_END)
        return record if self.comments is None else rb"(?:%b.*\n|%b)" % (self.comments, record)

    def whole(self, data: bytes) -> int:
        """Arrow would let a quote that is never closed swallow the lines after it."""
        if self.quoting == "none" or b'"' not in data:
            return whole_lines(data)
        return max(dialect._whole(data) for dialect in self._variants(data))

    def _whole(self, data: bytes) -> int:
        found = re.match(rb"(?:%b)*+" % self._record, data)
        return found.end() if found else 0

    def _variants(self, data: bytes) -> list["Dialect"]:
        """The first escaped quote may come long after the first lines."""
        may_escape = self.quoting == "doubled" and b'\\"' in data
        return [self, replace(self, quoting="backslash")] if may_escape else [self]

    def lines(self, data: bytes) -> Iterator[Line]:
        """Slow, and so only for a look at the first few."""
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
        """A column of strings for each. Spaces around a cell go, unless they are quoted; no text is null."""
        if len(variants := self._variants(data)) > 1 and self._whole(data) < len(data):
            return variants[1].cells(data, width)
        if self.comments is not None and (b"#" in data or b"%" in data):
            data = self._outside_quotes(rb"^%b.*\n" % self.comments, b"", data)
        if self.delimiter == BLANKS:
            return self._parse(self._single_spaced(data), width)
        try:
            columns = self._parse(data, width)
            if not any(map(_has_padding, columns)):
                return columns
        except RowError:
            pass  # a line of spaces, or spaces before a quote
        pad = rb" " if self.delimiter == b"\t" else rb"[ \t]"
        padding = rb"(?<![^%b\r\n])%b++|(?<!%b)%b++(?=[%b\r\n])" % (self._marks, pad, pad, pad, self._marks)
        return self._parse(self._outside_quotes(padding, b"", data), width)

    def _single_spaced(self, data: bytes) -> bytes:
        if self.quoting != "none" and b'"' in data:
            data = self._outside_quotes(rb"[ \t]++", b" ", data)
            data = self._outside_quotes(rb"^ | ?\r*$", b"", data)
        else:
            data = data.replace(b"\t", b" ").replace(b"\r", b"\n")
            while b"  " in data:
                data = data.replace(b"  ", b" ")
            data = data.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")
        return re.sub(rb" (\{.*\})\n", rb' "\1"\n', data.replace(b'"', b"'")) if self.ends_in_dict else data

    def _outside_quotes(self, pattern: bytes, replacement: bytes, data: bytes) -> bytes:
        if self.quoting == "none" or b'"' not in data:
            return re.sub(pattern, replacement, data, flags=re.MULTILINE)
        pad = b"" if self.delimiter == BLANKS else b" *+"
        quoted = rb"(?<![^%b\r\n])%b(%b)" % (self._marks, pad, QUOTINGS[self.quoting])
        either = quoted + b"|" + pattern
        return re.sub(either, lambda found: found[1] or replacement, data, flags=re.MULTILINE)

    def _parse(self, data: bytes, width: int) -> list[pa.Array]:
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
        in_one = pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(data or b"\n"), in_one, parsing, as_text)
        except pa.ArrowInvalid as error:
            if not (found := re.search(r"Row #(\d+): Expected \d+ columns, got (\d+): (.*)", str(error))):
                raise
            cause = f"the line {shown(found[3])} has {found[2]} cells, where others have {width}."
            raise RowError(int(found[1]) - 1, cause) from None
        return [plain_array(column) for column in table.columns]


def _has_padding(cells: pa.Array) -> bool:
    first, last = edge_bytes(cells)
    return bool(((first == 32) | (last == 32) | (first == 9) | (last == 9)).any())
