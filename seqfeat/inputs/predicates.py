"""A condition, bound to the type of its column. No comparison rounds, and a null meets none."""

import functools
import math
import operator
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from seqfeat.data.arrays import Array, Texts, as_numpy, is_text, numpy_type, true_mask, valid_mask
from seqfeat.data.names import match_one
from seqfeat.errors import UsageError
from seqfeat.formats.text import samples
from seqfeat.inputs.columns.reader import ColumnReader, as_numbers, paths_by_name
from seqfeat.inputs.columns.times import Ticks, as_times, iso_type
from seqfeat.inputs.dataset import Dataset
from seqfeat.options.time import NANOSECONDS
from seqfeat.options.where import COMPARISONS, Condition, Literal

_EXACT_NUMBER = r"[-+]?(\d{1,40}(\.\d{0,40})?|\.\d{1,40})([eE][-+]?\d{1,3})?"
_ARROW_FUNCTIONS = {
    "=": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


@dataclass(frozen=True)
class Predicate:
    reader: ColumnReader
    operator: str
    values: Sequence[Any]  # as Parquet's statistics are given, which for times is in nanoseconds
    compare: Callable[[pa.Array, str, Any], Array]
    has_statistics: bool = False
    tick: int = 1  # of a column of times, in nanoseconds

    def holds(self, batch: pa.RecordBatch) -> Array:
        array = self.reader.of(batch)
        if not self.values or array.null_count == len(array):
            return ~valid_mask(array) if self.operator == "is null" else valid_mask(array)
        join = operator.and_ if self.operator == "!=" else operator.or_
        values = self.values if self.tick == 1 else [Fraction(value, self.tick) for value in self.values]
        answers = (self.compare(array, self.operator, value) for value in values)
        return functools.reduce(join, answers) & valid_mask(array)

    def may_hold(self, extremes: tuple[Any, Any] | None) -> bool:
        """Somewhere in a row group with these least and largest values."""
        if not (extremes and self.has_statistics and self.values) or self.operator == "!=":
            return True
        if self.operator == "=":
            return any(extremes[0] <= value <= extremes[1] for value in self.values)
        return any(COMPARISONS[self.operator](extreme, self.values[0]) for extreme in extremes)


def holds_for_partition(condition: Condition, value: str | None) -> bool:
    """A folder's value is a number if it and the condition's both look like one, so 9 is below 10."""
    if value is None or not condition.values:
        return condition.operator == ("is null" if value is None else "is not null")

    def holds(literal: Literal) -> bool:
        pair: Sequence[Any] = (value, literal.text)
        if not literal.is_quoted and all(re.fullmatch(_EXACT_NUMBER, text) for text in pair):
            pair = list(map(Fraction, pair))
        return bool(COMPARISONS[condition.operator](*pair))

    return (all if condition.operator == "!=" else any)(map(holds, condition.values))


def bind(condition: Condition, rows: Dataset) -> Predicate:
    paths = paths_by_name(rows)
    with rows.with_header_hint():
        view = ColumnReader.at(rows, paths[match_one(condition.column, paths, condition.flag, rows.name)])
    type_, texts = view.type, [literal.text for literal in condition.values]
    made = functools.partial(Predicate, operator=condition.operator, has_statistics=not view.casts)
    if not texts or pa.types.is_null(type_):
        return made(view, values=texts, compare=_as_arrow, has_statistics=False)
    is_order = condition.operator not in ("=", "!=")
    is_quoted = any(literal.is_quoted for literal in condition.values)
    if is_text(type_) and is_order and iso_type(view.sample(rows)):
        return _of_times(condition, rows, view)
    if is_text(type_) and is_order and view.is_untyped and not is_quoted and samples.is_number(texts[0]):
        view = as_numbers(rows, view)
    elif view.is_untyped and is_quoted and not is_text(type_):
        view = ColumnReader(view.name, rows.as_written(view.stored), pa.string())
    if is_text(type_ := view.type):
        return made(view, values=[text.encode() for text in texts], compare=_as_arrow)
    if pa.types.is_timestamp(type_) or pa.types.is_date(type_):
        return _of_times(condition, rows, view)
    if type_ == pa.bool_():
        truth = {"true": True, "1": True, "false": False, "0": False}
        values = _parsed(condition, type_, lambda text: truth.get(text.lower()))
        return made(view, values=values, compare=_as_numpy)
    if pa.types.is_floating(type_):
        # As the column's own values were rounded: float32's 0.1 is not the float64.
        with np.errstate(over="ignore"):
            values = _parsed(condition, type_, lambda text: _float(text, numpy_type(type_)))
        return made(view, values=values, compare=_as_numpy)
    if not (pa.types.is_integer(type_) or pa.types.is_decimal(type_)):
        raise UsageError(
            f"{condition.flag} {condition.typed!r}: {view.name!r} is {type_}, which cannot be compared."
        )
    values = _parsed(
        condition, type_, lambda text: Fraction(text) if re.fullmatch(_EXACT_NUMBER, text) else None
    )
    return made(view, values=values, compare=_as_integers if pa.types.is_integer(type_) else _as_decimals)


def _float(text: str, dtype: np.dtype[Any]) -> float | None:
    return float(dtype.type(text)) if samples.is_number(text) else None


def _parsed(condition: Condition, type_: object, parse: Callable[[str], Any]) -> list[Any]:
    values = [parse(literal.text) for literal in condition.values]
    for literal in (
        literal for literal, value in zip(condition.values, values, strict=True) if value is None
    ):
        remedy = f" For nulls, write '{condition.column} is null'." if literal.text in samples.MISSING else ""
        raise UsageError(
            f"{condition.flag} {condition.typed!r}: {condition.column!r} is {type_}, "
            f"and {literal.text!r} is no such value.{remedy}"
        )
    return values


def _of_times(condition: Condition, rows: Dataset, stored: ColumnReader) -> Predicate:
    view, ticks = as_times(rows, stored)
    moments = _parsed(
        condition, f"{ticks.label}, which needs ISO 8601", functools.partial(_nanoseconds, condition, ticks)
    )

    has_statistics = not stored.casts and not is_text(stored.type)
    return Predicate(view, condition.operator, moments, _as_integers, has_statistics, ticks.nanoseconds or 1)


def _nanoseconds(condition: Condition, ticks: Ticks, text: str) -> int | None:
    """A time with no zone is one on the column's own clock."""
    import pyarrow.compute as pc

    if not (type_ := iso_type([text])):
        return None
    if type_.tz and not ticks.zone:
        raise UsageError(
            f"{condition.flag} {condition.typed!r}: the time has a zone, and the column's have none."
        )
    try:
        moment = Texts.of([text.replace(" UTC", "Z")]).to_arrow().cast(type_)
        if ticks.zone not in (None, "UTC") and not type_.tz:
            moment = pc.assume_timezone(moment, ticks.zone)
    except pa.ArrowInvalid:
        return None
    return int(as_numpy(moment.view(pa.int64()))[0]) * NANOSECONDS[type_.unit]


def _as_numpy(array: pa.Array, op: str, value: float) -> Array:
    values = true_mask(array) if array.type == pa.bool_() else as_numpy(array)
    return COMPARISONS[op](values, value)  # type: ignore[no-any-return]


def _as_integers(array: pa.Array, op: str, value: Fraction) -> Array:
    if op in ("=", "!=") and value % 1:
        return np.full(len(array), op == "!=")
    whole = math.ceil(value) if op in ("<", ">=") else math.floor(value)
    return _as_numpy(array, op, whole)


def _as_decimals(array: pa.Array, op: str, value: Fraction) -> Array:
    return np.array(
        [each is not None and COMPARISONS[op](each, value) for each in array.to_pylist()], np.bool_
    )


def _as_arrow(array: pa.Array, op: str, value: bytes) -> Array:
    import pyarrow.compute as pc

    return true_mask(
        pc.call_function(_ARROW_FUNCTIONS[op], [array, Texts.of([value]).to_arrow().cast(array.type)[0]])
    )
