"""A `RoundingWatch` warns when whole numbers, such as ids or counts, change on their way into floats."""

from collections.abc import Callable, Iterable, Sequence
from typing import Self

import numpy as np

from seqfeat.context import warn
from seqfeat.data.arrays import Array, is_whole, leaf_type
from seqfeat.data.whole_numbers import EXACT_BELOW
from seqfeat.inputs.bound import BoundColumn
from seqfeat.inputs.tables.info import TableInfo


class RoundingWatch:
    """This watches the results that are computed from one column of integers."""

    def __init__(self, column: str) -> None:
        self._column, self._has_warned = column, False

    @classmethod
    def of(cls, columns: Sequence[BoundColumn], dtype: str | None) -> Self | None:
        """Return a watch if all the columns hold integers, unless --dtype has asked for a narrow type."""
        is_watched = dtype in (None, "float64") and all(is_whole(leaf_type(each.type)) for each in columns)
        return cls(columns[0].name) if is_watched else None

    @classmethod
    def of_table(cls, table: TableInfo, dtype: str | None) -> Self | None:
        """Return a watch if the table holds integers, unless --dtype has asked for a narrow type."""
        return (
            cls(table.vector_name or table.name)
            if table.was_integers and dtype in (None, "float64")
            else None
        )

    def check(
        self, inputs: Iterable[Array], results: Iterable[Array], in_float64: Callable[[], Iterable[Array]]
    ) -> None:
        """Warn if an integer was rounded. `in_float64` computes the results again, and is seldom needed."""
        if self._has_warned:
            return
        results = list(results)
        if any(_is_beyond_exact(each) for each in (*inputs, *results) if each.dtype == np.float64):
            self._warn(
                f"{self._column!r} or its results reach 2^53, where even float64 rounds integers, so no "
                "--dtype keeps them. 'seqfeat history' gives a sequence's own values unchanged."
            )
            return
        if not any(map(_is_beyond_exact, results)):
            return
        for rounded, exact in zip(results, in_float64(), strict=True):
            is_changed = (exact != rounded) & (exact == np.floor(exact))
            if is_changed.any():
                self._warn(
                    f"some results for {self._column!r} are whole numbers that {rounded.dtype} rounds. "
                    "Pass --dtype float64 to keep them, or --dtype float32 to accept that."
                )
                return

    def _warn(self, message: str) -> None:
        self._has_warned = True
        warn(message)


def _is_beyond_exact(values: Array) -> bool:
    """Return whether some value is so large that its type does not hold all the integers around it."""
    if not values.size:
        return False
    limit = EXACT_BELOW[values.itemsize]
    is_within = -limit < float(values.min()) <= float(values.max()) < limit  # which a NaN of --empty is not
    return not is_within and bool(((abs(values) >= limit) & np.isfinite(values)).any())
