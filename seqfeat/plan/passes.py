"""This module divides a job into passes over its rows. Each feature that aggregates adds one."""

from collections.abc import Sequence
from typing import NamedTuple

from seqfeat.plan.features import PlannedFeature


class Pass(NamedTuple):
    """A pass computes some features for every row. It refers to them by their places in the job."""

    computed: Sequence[int]
    repeated: frozenset[int] = frozenset()  # those that an earlier pass has counted for the report
    aggregating: int | None = None  # the feature that takes in the rows, unless the output does


def plan_passes(planned: Sequence[PlannedFeature]) -> list[Pass]:
    """Return a pass for each feature that aggregates, and then the pass that writes the output.

    A result that two passes need is computed in both, so that no more than a chunk of it is ever held.
    """
    passes: list[Pass] = []
    for goal in [*(number for number, each in enumerate(planned) if each.feature.aggregates), None]:
        wanted = set() if goal is None else _results_read_by(planned[goal])
        computed: list[int] = []
        for number, each in reversed(list(enumerate(planned[:goal]))):
            if (goal is None and each.is_written) or not wanted.isdisjoint(each.feature.result_names):
                computed.insert(0, number)
                wanted |= set() if each.feature.aggregates else _results_read_by(each)
        passes.append(Pass(computed, frozenset().union(*(each.computed for each in passes)), goal))
    return passes


def _results_read_by(planned: PlannedFeature) -> set[str]:
    return {column.name for column in planned.feature.reads if column.is_computed}
