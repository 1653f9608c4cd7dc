"""This module reads a column of timestamps, dates, integers or ISO 8601 text as integer ticks."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import as_numpy, is_text, leaf_type, to_arrow, valid_mask, with_nulls
from seqfeat.data.ragged import Ragged
from seqfeat.errors import DataError, RowError, shown
from seqfeat.formats.text import samples
from seqfeat.inputs.columns.reader import ColumnReader, KeyKind, as_ids, as_lists
from seqfeat.inputs.dataset import Dataset
from seqfeat.options.time import NANOSECONDS

_ZONE = r"(?P<zone>Z| UTC|[-+]\d\d(?::?\d\d)?)"
ISO_TIME = rf"\d{{4}}-\d\d-\d\d(?:[T ]\d\d(?::\d\d(?::\d\d(?P<fraction>\.\d+)?)?)?{_ZONE}?)?"
_TIMES = " Times must be integers, dates, timestamps, or ISO 8601 text, as in 2025-03-01 12:30:00Z."
_NOT_A_TIME = np.iinfo(np.int64).min  # NumPy's and pandas' NaT


class Ticks(NamedTuple):
    """`Ticks` says what the integers of a column of times mean."""

    nanoseconds: int | None  # in one tick; None for plain integers
    zone: str | None
    label: str
    are_days: bool = False

    @property
    def is_plain(self) -> bool:
        return self.nanoseconds is None


def as_times(
    dataset: Dataset, reader: ColumnReader, may_be_lists: bool = False
) -> tuple[ColumnReader, Ticks]:
    """Add the casts that make a column int64 ticks, and return the reader with what a tick means."""
    field, place = dataset.field(reader.stored), reader.label(dataset)
    if "pandas.period" in f"{field.type} {field.metadata}":
        raise DataError(f"{place} holds periods. Convert them with .dt.to_timestamp().")
    reader = as_lists(dataset, reader) if may_be_lists else reader
    type_ = leaf_type(reader.type)
    cells = _first_cells(dataset, reader) if is_text(type_) else []
    if iso := iso_type(cells):
        reader, type_ = reader.with_cast(iso, parse_times, iso), iso
    elif is_text(type_) and not cells:  # all are null
        reader, type_ = reader.with_cast(pa.null(), _as_nulls), pa.null()
    elif cells and not (reader.is_untyped and samples.holds_numbers(cells)):
        raise DataError(f"{place} holds text such as {shown(cells[0])}.{_TIMES}")
    elif not pa.types.is_temporal(type_):
        reader = as_ids(dataset, reader, KeyKind(), _TIMES, may_be_lists=False)
        type_ = leaf_type(reader.type)
    if pa.types.is_timestamp(type_):
        are_days = bool(cells) and max(map(len, cells)) == len("2025-03-01")
        ticks = Ticks(NANOSECONDS[type_.unit], type_.tz, str(type_), are_days)
    elif pa.types.is_date(type_):
        ticks = Ticks(NANOSECONDS["d" if type_ == pa.date32() else "ms"], None, "a date", are_days=True)
    elif pa.types.is_integer(type_) or pa.types.is_null(type_):
        ticks = Ticks(None, None, "null" if pa.types.is_null(type_) else "an integer")
    else:
        raise DataError(f"{place} holds {type_}.{_TIMES}")
    return reader.with_cast(pa.int64(), _to_ticks), ticks


def iso_type(cells: list[str]) -> pa.DataType | None:
    """Return the timestamp type that suits the cells, or None unless most are in ISO 8601."""
    found = [match for cell in cells if (match := re.fullmatch(ISO_TIME, cell))]
    if 2 * len(found) <= len(cells):
        return None
    unit = "ns" if any(len(match["fraction"] or "") > 7 for match in found) else "us"
    return pa.timestamp(unit, "UTC" if found[0]["zone"] else None)


def parse_times(cells: pa.Array, type_: pa.DataType) -> pa.Array:
    """Parse ISO 8601 text as timestamps of `type_`. The usual words for no value become null."""
    import pyarrow.compute as pc

    from seqfeat.formats.text.numerals import first_failure, missing_to_null, try_cast

    if (times := try_cast(cells, type_)) is not None:
        return times
    cells = pc.replace_substring(missing_to_null(cells, (*samples.MISSING, "NaT")), " UTC", "Z")
    if (times := try_cast(cells, type_)) is not None:
        return times
    row = first_failure(cells, type_)
    cell, zone = shown(cells[row].as_py()), "a zone" if type_.tz else "no zone"
    raise RowError(row, f"{cell} is not a time like the first ones, in ISO 8601 with {zone}.")


def _first_cells(dataset: Dataset, reader: ColumnReader) -> list[str]:
    """Return some of the first strings in a column, or in its lists, that hold a value."""
    for array in reader.peek(dataset):
        cells = array if is_text(array.type) else Ragged.of_lists(array).entries
        if found := samples.present_cells([cell or "" for cell in cells[:1000].to_pylist()]):
            return found
    return []


def _as_nulls(cells: pa.Array) -> pa.Array:
    return pa.nulls(len(cells))


def _to_ticks(times: pa.Array) -> pa.Array:
    """Return times as int64, with null for NaT."""
    if pa.types.is_null(times.type):
        return pa.nulls(len(times), pa.int64())
    if pa.types.is_temporal(times.type):
        times = times.view(pa.int32() if times.type == pa.date32() else pa.int64())
    values = as_numpy(times)
    if times.type == pa.uint64() and (is_late := valid_mask(times) & (values >= 2**63)).any():
        raise RowError(int(is_late.argmax()), "the time is over 2^63 - 1.")
    ticks = values.astype(np.int64, copy=False)
    if not times.null_count and ticks.min(initial=0) > _NOT_A_TIME:
        return to_arrow(ticks)
    return with_nulls(to_arrow(ticks), valid_mask(times) & (ticks != _NOT_A_TIME))
