"""Times that compare without a fault, and yet would likely let the future in."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from seqfeat.data.arrays import Array, as_numpy, is_list, valid_mask
from seqfeat.data.ragged import Ragged
from seqfeat.ops.history.columns import Times
from seqfeat.options.time import NANOSECONDS, TimeOptions, nanoseconds

_DAY = NANOSECONDS["d"]
_MIN_DATE_LIKE = 10**7  # a smaller integer is no YYYYMMDD, and no recent count of seconds
_MIN_RATIO = 50  # between YYYYMMDD and seconds it is over 80, and between units 1,000
_MANY_MIDNIGHTS = 20


def first_times(times: Times) -> Array:
    for array in islice(times.scope.peek(times.column), 1):
        array = Ragged.of_lists(array).entries if is_list(array.type) else array
        return as_numpy(array)[valid_mask(array)]
    return np.zeros(0, np.int64)


def doubts(options: TimeOptions, rows: Times, entries: Times, samples: tuple[Array, Array]) -> Iterator[str]:
    """`samples` are of the rows' times, and of the entries'."""
    units = [
        each.ticks.nanoseconds or NANOSECONDS.get(options.time_unit or "", 1) for each in (rows, entries)
    ]
    if rows.ticks.is_plain or entries.ticks.is_plain:
        dated = [
            (sample[sample >= _MIN_DATE_LIKE], unit) for sample, unit in zip(samples, units, strict=True)
        ]
        ends = [
            end
            for sample, unit in dated
            if len(sample)
            for end in np.quantile(sample * float(unit), [0.02, 0.98], method="nearest")
        ]
        if ends and max(ends) > _MIN_RATIO * min(ends):
            yield (
                f"{rows.place} and {entries.place} seem to count different units. Integer times must all "
                "count --time-unit since 1970, which a date such as 20250301 does not."
            )
    if entries.ticks.is_plain:
        return
    have_hours = [bool((sample % (_DAY // unit)).any()) for sample, unit in zip(samples, units, strict=True)]
    are_days = entries.ticks.are_days or (len(samples[1]) >= _MANY_MIDNIGHTS and not have_hours[1])
    gap, align = (nanoseconds(text or "0s") for text in (options.gap, options.align))
    if are_days and have_hours[0] and gap < _DAY and (not align or align % _DAY):
        yield (
            f"{entries.place} holds dates, and {rows.place} times of day. So a row sees all of its own day, "
            "even what came after it. --align 1d leaves that day out."
        )
