"""This module binds a condition to its column's type. No comparison rounds, and a null meets none."""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, as_numpy, is_number, is_text, numpy_type, true_mask, valid_mask
from seqfeat.data.names import match_one
from seqfeat.errors import RowError, UsageError
from seqfeat.formats.text import samples
from seqfeat.frozen import Frozen
from seqfeat.inputs.columns.reader import ColumnReader, as_numbers, paths_by_name
from seqfeat.inputs.columns.time_text import iso_type, parse_times
from seqfeat.inputs.columns.times import Ticks, as_times
from seqfeat.inputs.dataset import Dataset
from seqfeat.inputs.parts import EXACT_NUMBER
from seqfeat.options.time import NANOSECONDS
from seqfeat.options.where import COMPARISONS, Condition

_ARROW_FUNCTIONS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


class Predicate(Frozen):
    """A predicate is a condition whose values have been parsed in the type of its column."""

    reader: ColumnReader
    operator: str
    values: Sequence[Any]  # in the form of Parquet's statistics: text as bytes, and times in nanoseconds
    has_statistics: bool = False
    tick: int = 1  # of a column of times, in nanoseconds

    def holds(self, batch: pa.RecordBatch) -> Array:
        """Return a mask of the rows that meet the condition."""
        array = self.reader.read(batch)
        if not self.values or array.null_count == len(array):
            return ~valid_mask(array) if self.operator == "is null" else valid_mask(array)
        join = operator.and_ if self.operator == "!=" else operator.or_
        values = self.values if self.tick == 1 else [Fraction(value, self.tick) for value in self.values]
        answers = (_compare(array, self.operator, value) for value in values)
        return functools.reduce(join, answers) & valid_mask(array)

    def may_hold(self, extremes: tuple[Any, Any] | None) -> bool:
        """Return False if no row can meet the condition in a row group with this minimum and maximum."""
        if not (extremes and self.has_statistics and self.values) or self.operator == "!=":
            return True
        if self.operator == "=":
            return any(extremes[0] <= value <= extremes[1] for value in self.values)
        return any(COMPARISONS[self.operator](extreme, self.values[0]) for extreme in extremes)


def bind_condition(condition: Condition, dataset: Dataset) -> Predicate:
    """Find a condition's column, and parse its values in that column's type."""
    paths = paths_by_name(dataset)
    with dataset.with_header_hint():
        name = match_one(condition.column, paths, condition.flag, dataset.name)
    reader = stored = ColumnReader.at(dataset, paths[name])
    if not condition.values or pa.types.is_null(stored.type):
        return Predicate(stored, condition.operator, [literal.text for literal in condition.values])
    orders_text = is_text(stored.type) and condition.operator not in ("=", "!=")
    is_quoted = any(literal.is_quoted for literal in condition.values)
    # Text such as 2025.3.1 may be a version, so it is a time only if the condition's value is one too.
    is_time = bool(iso_type([condition.values[0].text]))
    if (
        orders_text
        and iso_type(cells := stored.sample(dataset))
        and (is_time or cells[0][4:5] not in ("/", "."))
    ):
        return _bind_times(condition, dataset, stored)
    if orders_text and stored.is_untyped and not is_quoted and samples.is_number(condition.values[0].text):
        reader = as_numbers(dataset, stored)
    elif stored.is_untyped and is_quoted and not is_text(stored.type):
        reader = ColumnReader(stored.name, dataset.as_written(stored.stored), pa.string())
    if pa.types.is_timestamp(reader.type) or pa.types.is_date(reader.type):
        return _bind_times(condition, dataset, reader)
    if not (is_text(reader.type) or is_number(reader.type)):
        raise _condition_error(condition, f"{reader.name!r} is {reader.type}, which cannot be compared.")
    values = _parse_values(condition, reader.type, functools.partial(_parse_value, reader.type))
    return Predicate(reader, condition.operator, values, has_statistics=not stored.casts)


def _bind_times(condition: Condition, dataset: Dataset, stored: ColumnReader) -> Predicate:
    """Bind a condition to a column of timestamps, dates or ISO 8601 text."""
    reader, ticks = as_times(dataset, stored)
    parse = functools.partial(_nanoseconds, condition, ticks)
    moments = _parse_values(condition, f"{ticks.label}, which needs ISO 8601", parse)
    has_statistics = not stored.casts and not is_text(stored.type)
    return Predicate(reader, condition.operator, moments, has_statistics, ticks.nanoseconds or 1)


def _condition_error(condition: Condition, cause: str) -> UsageError:
    return UsageError(f"{condition.flag} {condition.typed!r}: {cause}")


def _parse_values(condition: Condition, type_: object, parse: Callable[[str], Any]) -> list[Any]:
    """Parse a condition's values, and raise for the first one for which `parse` returns None."""
    values = [parse(literal.text) for literal in condition.values]
    if None in values:
        column, text = condition.column, condition.values[values.index(None)].text
        remedy = f" For nulls, write '{column} is null'." if text in samples.MISSING else ""
        raise _condition_error(condition, f"{column!r} is {type_}, and {text!r} is not of that type.{remedy}")
    return values


def _parse_value(type_: pa.DataType, text: str) -> Any:
    """Return `text` as a value to compare with a column of strings or numbers, or None if it is not one."""
    if is_text(type_):
        return text.encode()
    if type_ == pa.bool_():
        return _BOOLEANS.get(text.lower())
    if pa.types.is_floating(type_):  # rounded as the column's values were, or float32's 0.1 would differ
        with np.errstate(over="ignore"):
            return float(numpy_type(type_).type(text)) if samples.is_number(text) else None
    return Fraction(text) if re.fullmatch(EXACT_NUMBER, text) else None


def _nanoseconds(condition: Condition, ticks: Ticks, text: str) -> int | None:
    """Parse a time as nanoseconds, or return None. A time with no zone is in the column's zone."""
    import pyarrow.compute as pc

    if not (type_ := iso_type([text])):
        return None
    if type_.tz and not ticks.zone:
        raise _condition_error(condition, "the time has a zone, but the column has none. Leave the zone out.")
    try:
        moment = parse_times(Texts.of([text]).to_arrow(), type_)
        if ticks.zone not in (None, "UTC") and not type_.tz:
            moment = pc.assume_timezone(moment, ticks.zone)
    except (pa.ArrowInvalid, RowError):
        return None
    return int(as_numpy(moment.view(pa.int64()))[0]) * NANOSECONDS[type_.unit]


def _compare(array: pa.Array, op: str, value: Any) -> Array:
    """Compare each of an array's values with `value`, exactly. The result for a null is arbitrary."""
    if is_text(array.type):
        import pyarrow.compute as pc

        scalar = Texts.of([value]).to_arrow().cast(array.type)[0]
        return true_mask(pc.call_function(_ARROW_FUNCTIONS[op], [array, scalar]))
    if pa.types.is_decimal(array.type):
        return np.array([COMPARISONS[op](each or 0, value) for each in array.to_pylist()], np.bool_)
    if pa.types.is_integer(array.type):
        if op in ("=", "!=") and value % 1:
            return np.full(len(array), op == "!=")
        value = math.ceil(value) if op in ("<", ">=") else math.floor(value)
    values = true_mask(array) if array.type == pa.bool_() else as_numpy(array)
    return COMPARISONS[op](values, value)  # type: ignore[no-any-return]
