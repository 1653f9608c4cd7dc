"""Exact arithmetic between the rows' times and the entries', whatever their units."""

import math
from collections.abc import Sequence

import numpy as np

from seqfeat.data.arrays import Array, Positions
from seqfeat.errors import DataError, UsageError
from seqfeat.inputs.columns.times import Ticks
from seqfeat.ops.history.columns import Times
from seqfeat.options.time import NANOSECONDS, SECOND, TimeOptions, nanoseconds

_INT64 = np.iinfo(np.int64)
_SAFE = 2**62  # below which a difference cannot overflow


class Clock:
    """A moment is a count of the longest step that divides both units and every duration.

    Moments are int64, or Python's integers in a chunk where they would not fit.
    """

    def __init__(self, options: TimeOptions, rows: Times, entries: Times) -> None:
        units = _units(options, [rows.ticks, entries.ticks], [rows.place, entries.place])
        lengths = [nanoseconds(text or "0s") for text in (options.gap, options.align, *options.window)]
        step = math.gcd(*(unit or 1 for unit in units), *lengths)
        self._row_tick, self._entry_tick = ((unit or 1) // step for unit in units)
        self._gap, self._align, *self._windows = (length // step for length in lengths)
        self._step, self._second = step, SECOND if units[0] else 1
        self._half_life = nanoseconds(options.half_life) / step if options.half_life else math.inf
        self.half_lives_per_tick = self._entry_tick / self._half_life
        self._margin = self._gap + self._align + max(self._windows, default=0) + self._entry_tick

    def moments(self, row_times: Array) -> Array:
        return _scaled(row_times, self._row_tick, self._margin)

    def last_visible(self, now: Array) -> Positions:
        """The latest time that an entry may have."""
        cutoff = now - self._gap
        return self._last_before(cutoff - cutoff % self._align if self._align else cutoff)

    def last_too_old(self, now: Array) -> list[Positions]:
        """For each window, the latest time that is outside it."""
        return [self._last_before(now - window) for window in self._windows]

    def ages(self, now: Array, entry_times: Array) -> Array:
        """In seconds, or in the times' own unit where that is unknown."""
        steps = self._steps(now, entry_times)
        return (
            steps * (self._step / self._second)
            if self._step >= self._second
            else steps / (self._second / self._step)
        )

    def decayed(self, now: Array, entry_times: Array) -> Array:
        decayed: Array = np.exp2(-self._steps(now, entry_times) / self._half_life)
        return decayed

    def _steps(self, now: Array, entry_times: Array) -> Array:
        steps: Array = (now - _scaled(entry_times, self._entry_tick)).astype(np.float64)
        return steps

    def _last_before(self, moments: Array) -> Positions:
        ticks = (moments - 1) // self._entry_tick
        # No entry has the least int64 as its time, which stands for none.
        bounds: Positions = (ticks.clip(_INT64.min, _INT64.max) if ticks.dtype == object else ticks).astype(
            np.int64
        )
        return bounds


def _scaled(times: Array, factor: int, margin: int = 0) -> Array:
    largest = max(1, -int(times.min(initial=0)), int(times.max(initial=0)))
    return (times if largest * factor + margin < _SAFE else times.astype(object)) * factor


def _units(options: TimeOptions, ticks: Sequence[Ticks], places: Sequence[str]) -> list[int | None]:
    """In nanoseconds. Both are None where both are integers of an unknown unit."""
    known = [each for each in ticks if each.label != "null"] or [Ticks(1, None, "null")]
    rows, entries = (known[0] if each.label == "null" else each for each in ticks)
    both = f"{places[0]} is {rows.label}, and {places[1]} is {entries.label}"
    if not (rows.is_plain or entries.is_plain) and (rows.zone is None) != (entries.zone is None):
        raise DataError(
            f"{both}. Times with a time zone cannot be compared with times that have none. "
            "Give the unzoned ones their zone."
        )
    if options.time_unit is not None and not (rows.is_plain or entries.is_plain):
        raise UsageError(f"--time-unit is for integer times, but {both}.")
    if options.time_unit is None and rows.is_plain != entries.is_plain:
        raise UsageError(f"{both}. Say what the integers count since 1970 with --time-unit.")
    if options.time_unit is None and rows.is_plain and options.durations:
        raise UsageError(
            f"{options.durations[0][0]} needs --time-unit, to know what the integer times count."
        )
    return [each.nanoseconds or NANOSECONDS.get(options.time_unit or "") for each in (rows, entries)]
