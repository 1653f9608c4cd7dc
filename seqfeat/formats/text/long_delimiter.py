"""This module splits text at a delimiter of several bytes, such as `::`, which Arrow does not take."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from seqfeat.errors import RowError
from seqfeat.formats.text.dialect import Dialect, Line

_STAND_IN = b"\x1e"  # ASCII's record separator


def dialect_of(delimiter: bytes) -> Dialect:
    return Dialect(delimiter) if len(delimiter) == 1 else LongDialect(delimiter)


class LongDialect(Dialect):
    """This dialect puts one byte in place of each delimiter, and puts back those that were inside quotes."""

    @property
    def _short(self) -> Dialect:
        return Dialect(
            _STAND_IN, self.quoting, self.comments, has_trailing_comments=self.has_trailing_comments
        )

    def end_of_last_record(self, data: bytes, is_last: bool) -> int:
        short = data.replace(self.delimiter, _STAND_IN)
        end = self._short.end_of_last_record(short, is_last)
        if _STAND_IN in data:  # then the count is wrong, and `cells` refuses the block anyway
            return end
        return end + short.count(_STAND_IN, 0, end) * (len(self.delimiter) - 1)

    def lines(self, data: bytes) -> Iterator[Line]:
        short, start, end = data.replace(self.delimiter, _STAND_IN), 0, 0
        for line in self._short.lines(short):
            end += len(short[start : line.end].replace(_STAND_IN, self.delimiter))
            start, cells = line.end, line.cells and list(map(self._restored, line.cells))
            yield Line(end, line.text.replace(_STAND_IN, self.delimiter), cells)

    def cells(self, data: bytes, width: int) -> list[pa.Array]:
        """Split a block into `width` columns of strings, as `Dialect.cells` does."""
        if _STAND_IN in data:
            row = data.count(b"\n", 0, data.index(_STAND_IN))
            raise RowError(row, "it has the byte 1E, which may not occur with a delimiter of several bytes.")
        try:
            columns = self._short.cells(data.replace(self.delimiter, _STAND_IN), width)
        except RowError as error:
            error.cause = error.cause.replace(r"\x1e", self.delimiter.decode())
            raise
        if b'"' not in data:
            return columns
        return [pc.replace_substring(each, _STAND_IN.decode(), self.delimiter.decode()) for each in columns]

    def _restored(self, cell: str) -> str:
        return cell.replace(_STAND_IN.decode(), self.delimiter.decode())
