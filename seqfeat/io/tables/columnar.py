"""Tables in Parquet or Arrow: anything that can be read as rows."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from seqfeat.arrays import Array, Texts, is_list, is_text, numpy_type, plain, plain_type, present
from seqfeat.errors import DataError, RowError, in_column
from seqfeat.io.rows import Rows, Span
from seqfeat.io.tables.source import Kind, Stored
from seqfeat.ragged import first_length, floats, ids, matrix

_BATCH_ROWS = 65_536
_BINARY = (pa.binary(), pa.large_binary(), pa.binary_view())


class ColumnarTable:
    def __init__(self, path: str) -> None:
        self._path, self._rows = path, Rows([path], unnamed_index=True)
        self.files = self._rows.files
        # A folder such as `version=3` around the whole table is not one of its columns.
        shared = set.intersection(*(set(part.partitions.items()) for part in self._rows.parts))
        around = {name for name, _ in shared}.intersection(self._rows.partition_names)
        self._types = {
            name: plain_type(self._rows.field(name).type) for name in self._rows.names if name not in around
        }
        self.columns = {name: Stored(_kind(type_), str(type_)) for name, type_ in self._types.items()}

    def read(self, key: str | None, vectors: Sequence[str]) -> tuple[Array | Texts | None, list[Array]]:
        names = [*vectors] if key is None else [*vectors, key]
        for name in names:
            self._rows.require_in_every_part([name])
        widths = {name: self._width(name) for name in vectors}

        def read_span(span: Span) -> list[dict[str, Array | pa.Array]]:
            pieces, first_row = [], span.first_row
            for batch in span.read(_BATCH_ROWS, False):
                try:
                    pieces.append({name: _decode(batch, name, widths.get(name)) for name in names})
                except RowError as error:
                    raise error.located(span.file, first_row + error.row) from error
                first_row += batch.num_rows
            return pieces

        spans = [span for part in self._rows.spans(names) for span in part]
        with ThreadPoolExecutor(pa.cpu_count()) as readers:
            pieces = [piece for pieces in readers.map(read_span, spans) for piece in pieces]
        matrices = [self._join([piece[name] for piece in pieces], name, widths[name]) for name in vectors]
        if key is None:
            return None, matrices
        key_pieces = [piece[key] for piece in pieces] or [plain(pa.nulls(0, self._types[key]))]
        return ids(pa.concat_arrays(key_pieces)), matrices

    def _width(self, name: str) -> int:
        type_ = self._types[name]
        if not is_list(type_) or pa.types.is_fixed_size_list(type_):
            return int(getattr(type_, "list_size", 1))
        for batch in self._rows.peek(name):
            if width := first_length(plain(batch.column(name))):
                return width
        raise DataError(f"{self._path}, column {name!r}: the table holds no vector, so its width is unknown.")

    def _join(self, pieces: list[Array], name: str, width: int) -> Array:
        if not pieces:
            return np.empty(
                (0, width), numpy_type(getattr(self._types[name], "value_type", self._types[name]))
            )
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)


def _kind(type_: pa.DataType) -> Kind:
    if is_list(type_):
        return Kind.VECTORS if pa.types.is_floating(type_.value_type) else Kind.OTHER
    if pa.types.is_integer(type_) or is_text(type_):
        return Kind.KEYS
    if isinstance(type_, pa.FixedSizeBinaryType) or type_ in _BINARY:  # decimals are of the first kind
        return Kind.UNUSABLE_KEYS
    return Kind.FLOATS if pa.types.is_floating(type_) else Kind.OTHER


def _decode(batch: pa.RecordBatch, name: str, width: int | None) -> Array | pa.Array:
    """A matrix of `width` columns or, without a width, keys."""
    column = plain(batch.column(name))
    with in_column(name):
        if column.null_count:
            raise RowError(int(present(column).argmin()), "a table's keys and vectors may not be null.")
        if width is None:
            return column
        return matrix(column, width) if is_list(column.type) else floats(column)[:, None]
