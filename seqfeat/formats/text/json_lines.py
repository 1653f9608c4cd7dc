"""Rows from JSON Lines. Arrow parses them, and what it would change or cannot take is put right here."""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json

from seqfeat.data.arrays import as_numpy, bare_rows, is_list, map_leaves, valid_mask
from seqfeat.data.schemas import common_field
from seqfeat.data.whole_numbers import EXACT_BELOW
from seqfeat.errors import DataError, RowError, shown
from seqfeat.formats.text.blocks import BlockReader, scan
from seqfeat.formats.text.file import TextFile
from seqfeat.formats.text.options import TextOptions
from seqfeat.storage.files import File
from seqfeat.storage.limits import MAX_JSON_KEYS, MAX_NESTING

_STRING = rb'"(?:[^"\\\n]++|\\.)*+"'
_ALL_BUT_BRACKETS = bytes(range(256)).translate(None, b"[]{}\n")
_KEYS_SAMPLE = 1 << 20


class JsonLinesReader(BlockReader[pa.Schema]):
    def __init__(self, path: File, options: TextOptions) -> None:
        text = TextFile(path)
        super().__init__(text, text.start, holds_rows=options.is_read_whole)
        self.schemas: list[pa.Schema] = []
        keys = re.findall(rb"(%b)(\s*:)?" % _STRING, text.head(lines=1)[0][:_KEYS_SAMPLE])
        if len({key for key, colon in keys if colon}) > MAX_JSON_KEYS // 4:
            self._count_keys()

    def survey(self, data: bytes) -> tuple[pa.RecordBatch, pa.Schema]:
        batch = _parse(data)
        return batch, batch.schema

    def note(self, finding: pa.Schema) -> None:
        if finding not in self.schemas:
            self.schemas.append(finding)

    def parse(self, data: bytes, columns: Sequence[str]) -> pa.RecordBatch:
        return _parse(data)

    def _count_keys(self) -> None:
        """Arrow gives every key a column, which objects that map ids to values would fill memory with."""
        block = next(self.text.blocks(self.text.start)).data
        if len({key for key, colon in re.findall(rb"(%b)(\s*:)?" % _STRING, block) if colon}) > MAX_JSON_KEYS:
            raise DataError(
                f"{self.name} has more different keys than the limit of {MAX_JSON_KEYS:,}. "
                "Write each row as an object on its own line, with any ids in lists."
            )


def open_json_lines(paths: Sequence[File], options: TextOptions) -> list[JsonLinesReader]:
    """All parts get one schema, because Spark leaves out a key whose value is null."""
    readers = [JsonLinesReader(path, options) for path in paths]
    scan(readers)
    fields: dict[str, pa.Field] = {}
    for reader in readers:
        for field in (field for schema in reader.schemas for field in schema):
            known = fields.get(field.name, field)
            if (common := common_field(known, field, prefers_unsigned=True)) is None:
                raise DataError(
                    f"{reader.name}, column {field.name!r}: it is {known.type} in some lines, "
                    f"and {field.type} in later ones."
                )
            fields[field.name] = common
    for reader in readers:
        reader.schema = pa.schema(fields.values())
        reader.absent = set(fields).difference(*(schema.names for schema in reader.schemas))
        if reader.rows == 1 and fields and all(_is_by_row_number(field) for field in reader.schema):
            raise DataError(
                f"{reader.name} is a frame by columns. Save it with orient='records', lines=True."
            )
    return readers


def _is_by_row_number(field: pa.Field) -> bool:
    return bool(pa.types.is_struct(field.type) and field.type.names[:2] == ["0", "1"])


def _parse(data: bytes) -> pa.RecordBatch:
    _check_nesting(data)
    # Arrow 25 crashes where the first line is `null`, and takes a later one for a row.
    if not re.search(rb"(?:\A|[\n}])\s*+null", data if b"null" in data else b""):
        with contextlib.suppress(pa.ArrowInvalid):
            return _with_arrow(data)
    return _with_python(data)


def _check_nesting(data: bytes) -> None:
    """Arrow recurses once for each level."""

    def deepest(text: bytes) -> int:
        marks = np.frombuffer(text.translate(None, _ALL_BUT_BRACKETS), np.uint8)
        steps = (marks | 0x20 == ord("{")).astype(np.int8) - (marks | 0x20 == ord("}"))
        return int(np.cumsum(steps, dtype=np.int32).max(initial=0))

    if deepest(data) > MAX_NESTING and deepest(re.sub(_STRING, b"", data)) > MAX_NESTING:
        for row, line in enumerate(_lines(data)):
            if deepest(re.sub(_STRING, b"", line)) > MAX_NESTING:
                raise RowError(row, f"it is nested deeper than the limit of {MAX_NESTING} levels.")
        _with_python(data)  # which names the line that leaves its brackets open


def _with_arrow(data: bytes) -> pa.RecordBatch:
    def read(schema: pa.Schema | None) -> pa.Table:
        in_one = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        return pyarrow.json.read_json(pa.BufferReader(data), in_one, pyarrow.json.ParseOptions(schema))

    table = read(None)
    table.validate()
    if (schema := _exact_schema(table)) != table.schema:
        table = read(schema)
        table.validate()
    return table.combine_chunks().to_batches()[0] if table.num_columns else bare_rows(table.num_rows)


def _exact_schema(table: pa.Table) -> pa.Schema:
    """Arrow takes strings that look like dates for timestamps, and integers over int64 for floats."""
    leaves = (leaf for column in table.columns for leaf in _leaves(column.combine_chunks()))

    def exact(type_: pa.DataType) -> pa.DataType:
        leaf = next(leaves)
        is_large = (
            type_ == pa.float64() and (np.abs(as_numpy(leaf)[valid_mask(leaf)]) >= EXACT_BELOW[8]).any()
        )
        return pa.uint64() if is_large else pa.string() if pa.types.is_timestamp(type_) else type_

    return pa.schema([map_leaves(field, exact) for field in table.schema])


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if is_list(array.type):
        yield from _leaves(array.values)
    elif pa.types.is_struct(array.type):
        yield from (leaf for child in array.flatten() for leaf in _leaves(child))
    else:
        yield array


def _lines(data: bytes) -> list[bytes]:
    return [line for line in data.split(b"\n") if line.strip()]


def _with_python(data: bytes) -> pa.RecordBatch:
    """Slow, but it takes NaN, rounds no integer, and knows the line of a fault."""
    records = [_record(row, line) for row, line in enumerate(_lines(data))]
    names = list(dict.fromkeys(name for record in records for name in record))
    columns = [_column(name, [record.get(name) for record in records]) for name in names]
    return pa.RecordBatch.from_arrays(columns, names) if names else bare_rows(len(records))


def _record(row: int, line: bytes) -> dict[str, Any]:
    try:
        record = json.loads(line.decode(), object_pairs_hook=_object)
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise RowError(row, f"{shown(line.decode())} is not a whole JSON object ({cause}).") from None
    if not isinstance(record, dict):
        raise RowError(row, f"{shown(line.decode())} is not a JSON object.")
    return record


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(record := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return record


def _column(name: str, values: list[Any]) -> pa.Array:
    if (array := _array(values)) is not None:
        return array
    values = [None if value != value else value for value in values]  # pandas' NaN among strings or lists
    if (array := _array(values)) is not None:
        return array
    good, bad = 0, len(values)
    while bad - good > 1:
        middle = (good + bad) // 2
        good, bad = (good, middle) if _array(values[:middle]) is None else (middle, bad)
    error = RowError(
        good, f"no one type holds {shown(json.dumps(values[good]))} together with any values before it."
    )
    error.column = name
    raise error


def _array(values: list[Any]) -> pa.Array | None:
    def unsigned(type_: pa.DataType) -> pa.DataType:
        return pa.uint64() if type_ == pa.int64() else type_

    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError, UnicodeError):
        try:
            return pa.array(values)
        except OverflowError:
            return pa.array(values, map_leaves(pa.field("", pa.infer_type(values)), unsigned).type)
    return None
