"""This module compares the rows' times with the entries' times exactly, whatever their units."""

import math
from itertools import islice

import numpy as np

from seqfeat.backends.cpu.ranges import ages_of_ranges, copy_ranges
from seqfeat.context import warn
from seqfeat.data.arrays import Array, Positions, as_numpy, is_list, spread, valid_mask
from seqfeat.data.ragged import Ragged
from seqfeat.errors import DataError, UsageError
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.columns.times import Ticks, as_times
from seqfeat.ops.history.columns import ids_on_host, require_single, require_stored
from seqfeat.ops.scope import Scope
from seqfeat.ops.sequences import entry_type
from seqfeat.options.time import ALL, NANOSECONDS, SECOND, TimeOptions, nanoseconds

_INT64 = np.iinfo(np.int64)
_SAFE = 2**62  # below which a difference cannot overflow
_DAY = NANOSECONDS["d"]
_MIN_DATE_LIKE = 10**7  # a smaller integer is neither a YYYYMMDD date nor a recent count of seconds
_MIN_RATIO = 50  # between YYYYMMDD and seconds it is over 80, and between units 1,000
_MANY_MIDNIGHTS = 20


class Times:
    """This is a column of times, bound so that it is read as integer ticks."""

    def __init__(
        self, column: BoundColumn, scope: Scope, options: TimeOptions, are_lists: bool = False
    ) -> None:
        reader = (require_stored(column) if are_lists else require_single(column, scope)).reader
        assert reader
        reader, self.ticks = as_times(scope.dataset, reader, are_lists, options)
        self.column, self.place, self._scope = column.with_reader(reader), scope.place_of(column), scope
        self.input, self.dataset = ids_on_host(self.column), scope.dataset
        if is_list(entry_type(reader.type)):
            raise DataError(f"{self.place} is {column.type}, not a list of times.")

    def sample(self) -> Array:
        """Return the times in the column's first batch, without the nulls."""
        for array in islice(self._scope.peek(self.column), 1):
            array = Ragged.of_lists(array).entries if is_list(array.type) else array
            return as_numpy(array)[valid_mask(array)]
        return np.zeros(0, np.int64)


class Clock:
    """A clock counts time in moments, whose unit is the longest that divides both ticks and every duration.

    Moments are int64, or Python's integers in a chunk where they would not fit.
    """

    def __init__(
        self, options: TimeOptions, rows: Times, entries: Times, others: Times | None = None
    ) -> None:
        """Compare the times of rows and entries. --time-unit may also be meant for `others`."""
        self.row_times, self.entry_times = rows, entries
        units = _units(options, rows, entries, bool(others and others.ticks.is_plain))
        windows = ["0s" if text == ALL else text for text in options.window]
        lengths = [nanoseconds(text or "0s") for text in (options.gap, options.align, *windows)]
        step = math.gcd(*(unit or 1 for unit in units), *lengths)
        self._row_tick, self._entry_tick = ((unit or 1) // step for unit in units)
        self._gap, self._align, *self._windows = (length // step for length in lengths)  # 0 for no limit
        self._step, self._second = step, SECOND if units[0] else 1  # in nanoseconds
        # What turns moments into an age. One of the two is 1, so that a whole age is exact.
        self._ratio = max(1.0, step / self._second), max(1.0, self._second / step)
        self._is_from_cutoff, half_life = (
            options.window_from == "cutoff",
            dict(options.durations).get("--half-life"),
        )
        self._half_life = nanoseconds(half_life) / step if half_life else math.inf
        self.half_lives_per_tick = self._entry_tick / self._half_life
        self._margin = self._gap + self._align + max(self._windows, default=0) + self._entry_tick

    def moments(self, row_times: Array) -> Array:
        return _scaled(row_times, self._row_tick, self._margin)

    def last_visible(self, now: Array) -> Positions:
        """Return the latest time that an entry may have, for each row to see it."""
        return self._last_before(self._cutoffs(now))

    def last_too_old(self, now: Array) -> list[Positions | None]:
        """Return for each window the latest time that is too old for it, or None if it has no limit."""
        ends = self._cutoffs(now) if self._is_from_cutoff else now
        return [self._last_before(ends - window) if window else None for window in self._windows]

    def ages(self, now: Array, entry_times: Array) -> Array:
        """Return the entries' ages in seconds, or in the times' own unit if that is unknown."""
        return self._steps(now, entry_times) * self._ratio[0] / self._ratio[1]

    def ages_in_ranges(self, now: Array, times: Array, starts: Positions, offsets: Positions) -> Array:
        """Return the `ages` of ranges of rising times, laid end to end. Each range has one of `now`."""
        is_small = now.dtype != object and self._entry_tick < _SAFE
        ages = (
            ages_of_ranges(times, starts, offsets, now, self._entry_tick, self._ratio) if is_small else None
        )
        return self.ages(spread(now, offsets), copy_ranges(times, starts, offsets)) if ages is None else ages

    def decayed(self, now: Array, entry_times: Array) -> Array:
        """Return the weight that each entry has left at its age."""
        decayed: Array = np.exp2(-self._steps(now, entry_times) / self._half_life)
        return decayed

    def warn_of_leaks(self, entry_sample: Array) -> None:
        """Warn if samples of the times suggest that a row would see entries from its future."""
        rows, entries = self.row_times, self.entry_times
        sides = [(rows.sample(), self._row_tick * self._step), (entry_sample, self._entry_tick * self._step)]
        if rows.ticks.is_plain or entries.ticks.is_plain:
            dated = [sample[sample >= _MIN_DATE_LIKE] * float(unit) for sample, unit in sides]
            ends = [np.quantile(each, [0.02, 0.98], method="nearest") for each in dated if len(each)]
            if ends and np.max(ends) > _MIN_RATIO * np.min(ends):
                warn(
                    f"{rows.place} and {entries.place} seem to count different units. Integer times must all "
                    "count --time-unit since 1970, which a date such as 20250301 does not."
                )
        if entries.ticks.is_plain:
            return
        rows_have_hours, entries_have_hours = ((sample % (_DAY // unit)).any() for sample, unit in sides)
        are_days = entries.ticks.are_days or (len(entry_sample) >= _MANY_MIDNIGHTS and not entries_have_hours)
        gap, align = self._gap * self._step, self._align * self._step
        if are_days and rows_have_hours and gap < _DAY and (not align or align % _DAY):
            warn(
                f"{entries.place} holds dates, and {rows.place} times of day. So a row sees all of its own "
                "day, even what came after it. --align 1d leaves that day out."
            )

    def _cutoffs(self, now: Array) -> Array:
        cutoffs = now - self._gap
        return cutoffs - cutoffs % self._align if self._align else cutoffs

    def _steps(self, now: Array, entry_times: Array) -> Array:
        return (now - _scaled(entry_times, self._entry_tick)).astype(np.float64)

    def _last_before(self, moments: Array) -> Positions:
        """Return the last tick of the entries that lies before each moment."""
        ticks = moments - 1 if self._entry_tick == 1 else (moments - 1) // self._entry_tick
        # Clipping is safe because the smallest int64 stands for a null time, so no entry has it.
        return np.asarray(ticks.clip(_INT64.min, _INT64.max) if ticks.dtype == object else ticks, np.int64)


def _scaled(times: Array, factor: int, margin: int = 0) -> Array:
    """Multiply times by `factor`, as Python's integers if that and `margin` could overflow int64."""
    largest = max(1, -int(times.min(initial=0)), int(times.max(initial=0)))
    safe = times if largest * factor + margin < _SAFE else times.astype(object)
    return safe if factor == 1 else safe * factor


def _units(
    options: TimeOptions, row_times: Times, entry_times: Times, has_other_integers: bool
) -> list[int | None]:
    """Return each side's tick in nanoseconds, or None twice for integers of an unknown unit."""
    ticks = row_times.ticks, entry_times.ticks
    known = [each for each in ticks if each.label != "null"] or [Ticks(1, None, "null")]
    rows, entries = (known[0] if each.label == "null" else each for each in ticks)
    both = f"{row_times.place} is {rows.label}, and {entry_times.place} is {entries.label}"
    if not (rows.is_plain or entries.is_plain) and (rows.zone is None) != (entries.zone is None):
        raise DataError(
            f"{both}. Times with a time zone cannot be compared with times that have none. "
            "Add a time zone to the column that has none. Dates must become timestamps for that."
        )
    if options.time_unit is not None and not (rows.is_plain or entries.is_plain or has_other_integers):
        raise UsageError(f"--time-unit is for integer times, but {both}.")
    if options.time_unit is None and rows.is_plain != entries.is_plain:
        raise UsageError(f"{both}. Say what the integers count since 1970 with --time-unit.")
    if options.time_unit is None and rows.is_plain and options.durations:
        flag = options.durations[0][0]
        raise UsageError(f"{flag} needs --time-unit, to know what the integer times count.")
    unit = NANOSECONDS.get(options.time_unit or "")
    return [each.nanoseconds or (unit and unit // each.in_unit) for each in (rows, entries)]
