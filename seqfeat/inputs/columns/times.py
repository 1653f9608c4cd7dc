"""A column of times, as integer ticks."""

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
    """What a column's integers mean."""

    nanoseconds: int | None  # in each; None for plain integers
    zone: str | None
    label: str
    are_days: bool = False

    @property
    def is_plain(self) -> bool:
        return self.nanoseconds is None


def as_times(rows: Dataset, view: ColumnReader, may_be_lists: bool = False) -> tuple[ColumnReader, Ticks]:
    if "pandas.period" in f"{rows.field(view.stored).type} {rows.field(view.stored).metadata}":
        raise DataError(
            f"{rows.name}, column {view.name!r} holds periods. Convert them with .dt.to_timestamp()."
        )
    view = as_lists(rows, view) if may_be_lists else view
    type_, cells = leaf_type(view.type), _first_cells(rows, view) if is_text(leaf_type(view.type)) else []
    if iso := iso_type(cells):
        view, type_ = view.with_cast(iso, parse_times, iso), iso
    elif is_text(type_) and not cells:  # all are null
        view, type_ = view.with_cast(pa.null(), _as_nulls), pa.null()
    elif cells and not (view.is_untyped and samples.holds_numbers(cells)):
        raise DataError(f"{rows.name}, column {view.name!r} holds text such as {shown(cells[0])}.{_TIMES}")
    elif not pa.types.is_temporal(type_):
        view = as_ids(rows, view, KeyKind(), _TIMES, may_be_lists=False)
        type_ = leaf_type(view.type)
    if pa.types.is_timestamp(type_):
        ticks = Ticks(
            NANOSECONDS[type_.unit],
            type_.tz,
            str(type_),
            bool(cells) and max(map(len, cells)) == len("2025-03-01"),
        )
    elif pa.types.is_date(type_):
        ticks = Ticks(NANOSECONDS["d" if type_ == pa.date32() else "ms"], None, "a date", are_days=True)
    elif pa.types.is_integer(type_) or pa.types.is_null(type_):
        ticks = Ticks(None, None, "null" if pa.types.is_null(type_) else "an integer")
    else:
        raise DataError(f"{rows.name}, column {view.name!r} holds {type_}.{_TIMES}")
    return view.with_cast(pa.int64(), _ticks), ticks


def iso_type(cells: list[str]) -> pa.DataType | None:
    """The timestamp that suits the cells, if most are in ISO 8601."""
    found = [match for cell in cells if (match := re.fullmatch(ISO_TIME, cell))]
    if 2 * len(found) <= len(cells):
        return None
    unit = "ns" if any(len(match["fraction"] or "") > 7 for match in found) else "us"
    return pa.timestamp(unit, "UTC" if found[0]["zone"] else None)


def parse_times(cells: pa.Array, type_: pa.DataType) -> pa.Array:
    import pyarrow.compute as pc

    from seqfeat.formats.text.numerals import first_failure, try_cast, without_missing

    if (times := try_cast(cells, type_)) is not None:
        return times
    cells = pc.replace_substring(without_missing(cells, (*samples.MISSING, "NaT")), " UTC", "Z")
    if (times := try_cast(cells, type_)) is not None:
        return times
    row = first_failure(cells, lambda some: try_cast(some, type_))
    zone = "a zone" if type_.tz else "no zone"
    raise RowError(
        row, f"{shown(cells[row].as_py())} is not a time like the first ones, in ISO 8601 with {zone}."
    )


def _first_cells(rows: Dataset, view: ColumnReader) -> list[str]:
    for array in view.peek(rows):
        cells = array if is_text(array.type) else Ragged.of_lists(array).entries
        if found := samples.written([cell or "" for cell in cells[:1000].to_pylist()]):
            return found
    return []


def _as_nulls(cells: pa.Array) -> pa.Array:
    return pa.nulls(len(cells))


def _ticks(times: pa.Array) -> pa.Array:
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
