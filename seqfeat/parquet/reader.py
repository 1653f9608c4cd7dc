"""Rows from a Parquet file, one span per row group."""

import functools
import json
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat.context import thread_count
from seqfeat.data.arrays import is_text, map_leaves, plain_type
from seqfeat.data.span import Encoded, Reader, Span
from seqfeat.errors import DataError
from seqfeat.storage.compression import is_access_error, reading
from seqfeat.storage.files import File, arrow_file
from seqfeat.storage.remote import Remote

_VALUE_BYTES = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4}
_PAGE_BYTES = 1 << 20  # as most writers cut them
_BUFFER_BYTES = 8 << 20  # for all of a row group's columns together
_REMOTE_BUFFER_BYTES = 32 << 20  # as each request waits long
_PROBED_ROWS = 256
# Below these, loading our own decoder and calling it for each column cost more than it saves.
OWN_DECODER_FILE_BYTES = 4 << 20
OWN_DECODER_BATCH_VALUES = 1 << 14  # for each thread, as they take turns at the calls
_NANOSECONDS = {"days": 86_400 * 10**9, "milliseconds": 10**6, "microseconds": 10**3, "nanoseconds": 1}


class ParquetReader(Reader):
    def __init__(self, path: File) -> None:
        self.name, self._path = str(path), path
        self._metadata: pq.FileMetaData | None = None
        self._coded_row_bytes: dict[tuple[str, ...], float] = {}
        self._unsupported: set[str] = set()  # columns that our own decoder gave up on
        with self._open() as file:
            self._metadata, self.row_groups = file.metadata, file.num_row_groups
            self._leaves = [file.schema.column(index) for index in range(len(file.schema))]
            self._owners = [leaf_path[0] for leaf_path in file.reader.column_paths]
            self.schema = self._with_int96_in_utc(file.schema_arrow)

    def spans(self, columns: Sequence[str]) -> list[Span]:
        assert self._metadata is not None
        wanted = set(columns)
        leaves = [index for index, owner in enumerate(self._owners) if owner in wanted]
        spans, first_row = [], 0
        for index in range(self._metadata.num_row_groups):
            group = self._metadata.row_group(index)
            if group.num_rows:
                spans.append(self._span(index, first_row, group, list(columns), leaves))
            first_row += group.num_rows
        return spans

    def _span(self, index: int, first_row: int, group: Any, columns: list[str], leaves: list[int]) -> Span:
        chunks = [group.column(leaf) for leaf in leaves]
        sizes = [chunk.total_uncompressed_size for chunk in chunks]
        is_remote = isinstance(self._path, Remote)
        room = _REMOTE_BUFFER_BYTES if is_remote else _BUFFER_BYTES
        buffer = max(1 << 16, room // max(8, len(leaves)))
        # Without `pre_buffer`, a giant row group is never loaded whole.
        settings = {"pre_buffer": True} if is_remote and sum(sizes) <= room else {"buffer_size": buffer}
        coded = dict.fromkeys(
            self._owners[leaf]
            for leaf, chunk in zip(leaves, chunks, strict=True)
            if chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page
        )
        decoded = sum(map(_decoded_size, chunks))
        return Span(
            self.name,
            first_row,
            group.num_rows,
            size=decoded,
            values=sum(chunk.num_values for chunk in chunks),
            fetch=functools.partial(
                self._fetch, index, group.num_rows, columns, decoded, tuple(coded), settings
            ),
            extremes=functools.partial(self._extremes, index),
            # Each column has a buffer, a dictionary, and a page before and after it is unpacked.
            overhead=sum(min(size, buffer) + 3 * min(size, _PAGE_BYTES) for size in sizes),
        )

    def _extremes(self, group: int, name: str) -> tuple[Any, Any] | None:
        assert self._metadata is not None
        if (leaf := self._only_leaf.get(name)) is None:
            return None
        type_ = plain_type(self.schema.field(name).type)
        found = self._metadata.row_group(group).column(leaf).statistics
        if found is None or not found.has_min_max or _is_int96(self._leaves[leaf]):
            return None
        if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
            unit = json.loads(found.logical_type.to_json()).get("timeUnit", "days")
            return found.min_raw * _NANOSECONDS[unit], found.max_raw * _NANOSECONDS[unit]
        if pa.types.is_integer(type_):
            return found.min, found.max
        is_plain = is_text(type_) or type_ in (pa.float32(), pa.float64())
        return (found.min_raw, found.max_raw) if is_plain and found.min_raw <= found.max_raw else None

    def _open(self, pre_buffer: bool = False, buffer_size: int = 0) -> pq.ParquetFile:
        return pq.ParquetFile(
            arrow_file(self._path),
            metadata=self._metadata,
            pre_buffer=pre_buffer,
            buffer_size=buffer_size,
            coerce_int96_timestamp_unit="us",
            page_checksum_verification=True,
        )

    def _fetch(
        self,
        group: int,
        rows: int,
        columns: list[str],
        size: int,
        coded: tuple[str, ...],
        settings: dict[str, Any],
        batch_rows: int,
        threaded: bool,
    ) -> Iterator[Encoded]:
        """Fetch a row group. `coded` columns have strings in a dictionary, which may far outgrow `size`."""
        if coded and rows > _PROBED_ROWS:
            if coded not in self._coded_row_bytes:
                first = islice(
                    self._open(**settings).iter_batches(
                        _PROBED_ROWS, [group], list(coded), use_threads=False
                    ),
                    1,
                )
                self._coded_row_bytes[coded] = sum(map(_own_bytes, first)) / _PROBED_ROWS
            if (excess := self._coded_row_bytes[coded] * rows / max(1, size)) > 4:
                batch_rows = max(1, int(batch_rows / excess))

        def with_pyarrow(names: Sequence[str], first: int) -> Iterator[pa.RecordBatch]:
            # Our decoder falls back on this from any thread, so each reading opens the file anew.
            with reading(self.name):
                yield from self._read_with_pyarrow(
                    self._open(**settings), group, names, batch_rows, threaded, first
                )

        chunks = self._worth_decoding(group, columns, min(1, batch_rows / rows))
        if not chunks or not isinstance(self._path, Path):
            yield from map(Encoded.of, with_pyarrow(columns, 0))
            return
        from seqfeat.parquet.fetch import fetch_row_group

        schema, threads = pa.schema(map(self.schema.field, columns)), thread_count() if threaded else 1
        yield from fetch_row_group(
            self._path, schema, chunks, rows, batch_rows, threads, with_pyarrow, self._unsupported
        )

    def _read_with_pyarrow(
        self,
        file: pq.ParquetFile,
        group: int,
        columns: Sequence[str],
        batch_rows: int,
        threaded: bool,
        first: int,
    ) -> Iterator[pa.RecordBatch]:
        """Yield a row group's rows from row `first` on, and check that it has as many as it declares."""
        seen, rows = 0, file.metadata.row_group(group).num_rows
        try:
            for batch in file.iter_batches(batch_rows, [group], columns, use_threads=threaded):
                if (seen := seen + batch.num_rows) > first:
                    yield batch.slice(max(0, first + batch.num_rows - seen))
        except (OSError, pa.ArrowInvalid) as error:
            if is_access_error(error):
                raise
            culprit = next((name for name in columns if _fails(file, group, name, batch_rows)), None)
            column = "" if culprit is None else f"column {culprit!r}, "
            raise OSError(f"{column}row group {group}: {error}") from error
        if seen != rows:
            raise DataError(
                f"{self.name} is damaged: row group {group} declares {rows} rows and holds {seen}."
            )

    def _worth_decoding(self, group: int, columns: list[str], share_in_batch: float) -> dict[str, Any]:
        """The column chunks that our own decoder takes."""
        assert self._metadata is not None
        metadata, chunks = self._metadata.row_group(group), {}
        if metadata.total_byte_size * self._metadata.num_row_groups < OWN_DECODER_FILE_BYTES:
            return {}
        from seqfeat.parquet.decode import can_decode

        threads = thread_count()
        for name in columns:
            if (leaf := self._only_leaf.get(name)) is not None and name not in self._unsupported:
                chunk = metadata.column(leaf)
                is_large = chunk.num_values * share_in_batch >= OWN_DECODER_BATCH_VALUES * threads
                if is_large and can_decode(self.schema.field(name), self._leaves[leaf], chunk):
                    chunks[name] = chunk
        return chunks

    @functools.cached_property
    def _only_leaf(self) -> dict[str, int]:
        counts = Counter(self._owners)
        return {name: leaf for leaf, name in enumerate(self._owners) if counts[name] == 1}

    def _with_int96_in_utc(self, schema: pa.Schema) -> pa.Schema:
        """Spark's INT96 times are instants, but pyarrow reads them with no zone."""
        times = [leaf for leaf in self._leaves if _is_int96(leaf) or leaf.logical_type.type == "TIMESTAMP"]
        if not any(map(_is_int96, times)):
            return schema
        next_time = iter(times).__next__

        def zoned(type_: pa.DataType) -> pa.DataType:
            is_int96 = pa.types.is_timestamp(type_) and _is_int96(next_time())
            return pa.timestamp("us", type_.tz or "UTC") if is_int96 else type_

        return pa.schema([map_leaves(field, zoned) for field in schema])


def _fails(file: pq.ParquetFile, group: int, column: str, batch_rows: int) -> bool:
    """pyarrow does not say which column was damaged."""
    try:
        deque(file.iter_batches(batch_rows, [group], [column], use_threads=False), maxlen=0)
    except (OSError, pa.ArrowInvalid):
        return True
    return False


def _own_bytes(batch: pa.RecordBatch) -> int:
    """A column that stays a dictionary does not grow with the rows."""
    return sum(each.get_total_buffer_size() for each in batch.columns if "dictionary<" not in str(each.type))


def _is_int96(leaf: Any) -> bool:
    return bool(leaf.physical_type == "INT96")


def _decoded_size(chunk: Any) -> int:
    """The stored size alone says little, as dictionary pages hold only indices."""
    return int(
        max(chunk.total_uncompressed_size, chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, 8))
    )
