"""This module describes columns to the decoding kernels. kernels/decode/page.cuh explains each field."""

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, is_text, leaf_type, numpy_type
from seqfeat.data.span import Encoded
from seqfeat.inputs.bound import SequenceColumn
from seqfeat.parquet.columns import Nesting
from seqfeat.parquet.decode import PageRange
from seqfeat.parquet.pages import Page, UnsupportedPageError

STATE_WORDS = 6  # of 32 bits: is_refused, rows, values, nulls, skipped_values and values_at
COUNTS_BYTES = 12
_CACHED = 4096  # forms and layouts, which every chunk asks for again


class Conversion(enum.IntEnum):
    """A conversion turns a stored value into an entry's."""

    COPY_32 = 0
    COPY_64 = enum.auto()
    INT32_TO_INT64 = enum.auto()
    UINT32_TO_INT64 = enum.auto()
    INT32_TO_DOUBLE = enum.auto()
    UINT32_TO_DOUBLE = enum.auto()
    INT64_TO_DOUBLE = enum.auto()
    UINT64_TO_DOUBLE = enum.auto()
    CODE = enum.auto()


class Layout(NamedTuple):
    """A layout says what the levels of a page range mean."""

    max_repetition: int
    max_definition: int
    entry_repetition: int
    entry_definition: int
    null_definition: int
    width: int
    row_entries: int
    value_bytes: int
    conversion: int


def definitions(block_threads: int) -> dict[str, int]:
    """Return the macros of kernels/decode/."""
    return {
        "BLOCK_THREADS": block_threads,
        "HEADER_BYTES": 8 * (len(Page._fields) + 4),
        "RANGE_BYTES": 4 * (len(Layout._fields) + 7),
        "STATE_BYTES": 4 * STATE_WORDS,
        "COLUMN_BYTES": 8 * 5,
    }


class Form(NamedTuple):
    """A form is what the kernels make of a stored column. Features that want the same form share it."""

    stored: str
    value_type: str  # in every part
    is_list: bool
    width: int | None  # of an entry that is stored as a list, and None for a single value
    entry_shape: tuple[int, ...]
    conversion: Conversion
    dtype: str  # after the conversion


def form_of(wanted: SequenceColumn) -> Form | None:
    """Return the form that a feature wants, or None if only the host can make it."""
    if not wanted.is_as_stored:
        return None
    width = wanted.width if wanted.kind == "vectors" and not wanted.cut_by else None
    return _form(wanted.column.stored, wanted.column.type, wanted.kind == "ids", wanted.is_list, width)


@functools.lru_cache(_CACHED)
def _form(
    stored: str, column_type: pa.DataType, are_ids: bool, is_list: bool, width: int | None
) -> Form | None:
    """Choose the conversion. Ids become 64-bit integers, and other integers float64, as on the host."""
    type_ = leaf_type(column_type)
    if is_text(type_):
        type_, conversion, dtype = pa.large_string(), Conversion.CODE, "int64"
    elif not (pa.types.is_integer(type_) or pa.types.is_floating(type_)) or type_.byte_width < 4:
        return None
    elif pa.types.is_floating(type_) or (are_ids and type_.byte_width == 8):
        conversion, dtype = Conversion[f"COPY_{type_.bit_width}"], numpy_type(type_).name
    else:
        result, dtype = ("INT64", "int64") if are_ids else ("DOUBLE", "float64")
        conversion = Conversion[f"{str(type_).upper()}_TO_{result}"]
    return Form(stored, str(type_), is_list, width, () if are_ids else (width or 1,), conversion, dtype)


@functools.lru_cache(_CACHED)
def _layout(form: Form, nesting: Nesting, value_bytes: int) -> Layout:
    """Work out at which levels entries start and which are null, or raise if the column has another form."""
    is_vector, sizes, levels = form.width is not None, nesting.sizes, nesting.element_levels
    if nesting.value_type != form.value_type or len(sizes) != form.is_list + is_vector:
        raise UnsupportedPageError
    if is_vector and sizes[-1] not in (None, form.width):
        raise UnsupportedPageError
    return Layout(
        max_repetition=len(sizes),
        max_definition=nesting.value_level,
        entry_repetition=int(form.is_list),
        entry_definition=levels[0] if form.is_list else 0,
        null_definition=levels[-1] - 1 if is_vector else nesting.value_level,
        width=form.width or 1,
        row_entries=(sizes[0] or 0) if form.is_list else 0,
        value_bytes=value_bytes,
        conversion=form.conversion,
    )


class PagedRows(NamedTuple):
    """These are the pages of one column of a chunk."""

    form: Form
    ranges: list[PageRange]
    layouts: list[Layout]  # for each range

    @classmethod
    def of(cls, form: Form, fetched: Sequence[Encoded]) -> Self:
        """Collect a column's pages, or raise unless all of its rows were fetched for the GPU in that form."""
        found = [encoded.pages.get(form.stored) for encoded in fetched]
        ranges = [each for each in found if isinstance(each, PageRange) and each.is_for_gpu]
        if len(ranges) < len(found):
            raise UnsupportedPageError
        return cls(
            form, ranges, [_layout(form, each.column.nesting, each.column.value_bytes) for each in ranges]
        )


def range_records(columns: Sequence[PagedRows], range_starts: Sequence[int]) -> Array:
    """Return a `Range` for each page range. `range_starts` has each one's first page, and then the end."""
    records: list[tuple[int, ...]] = []
    for number, column in enumerate(columns):
        first_code = 0
        for own, layout in zip(column.ranges, column.layouts, strict=True):
            pages = range_starts[len(records)], range_starts[len(records) + 1] - 1
            strings = 0 if own.strings is None else len(own.strings)
            records.append(
                (*layout, number, *pages, own.skipped_levels, own.dropped_levels, strings, first_code)
            )
            first_code += strings
    return np.array(records, np.uint32)
