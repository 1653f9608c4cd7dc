"""This module describes what a run did, for the printed summary and for `--report`."""

import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from seqfeat import __version__
from seqfeat.context import warn
from seqfeat.data.layout import ResultColumn
from seqfeat.errors import listed
from seqfeat.ops.feature import Counts
from seqfeat.plan.plan import Plan
from seqfeat.storage.files import shown_name

STAGES = ("plan", "device", "read", "compute", "encode", "write")


@dataclass(frozen=True)
class FeatureReport:
    """A `FeatureReport` holds the counts of one column that a feature reads."""

    column: str
    ids: int  # used or unknown; nulls and padding are neither. In a graph, edges
    unknown_ids: int
    empty_rows: int  # in a graph, nodes that receive nothing
    op: str
    # Where they are None, they do not apply, and the JSON leaves them out.
    skipped_events: int | None = None  # with a null key or time
    unknown_targets: int | None = None  # including those that are null or padding

    @property
    def counts_edges(self) -> bool:
        return self.op.startswith("graph")


@dataclass(frozen=True)
class ResultReport:
    """A `ResultReport` describes one result column."""

    name: str
    dtype: str
    offset: int | None  # among the dense results laid side by side, as in a .npy output; None for lists
    width: int


@dataclass(frozen=True)
class Report:
    """A `Report` describes a finished run. Its field names are public, as the keys of the JSON report."""

    version: str
    output: str
    device: str
    device_model: str
    threads: int
    rows: int
    ids: int
    seconds: float
    ids_per_second: float
    stages: dict[str, float]
    features: list[FeatureReport]
    results: list[ResultReport]
    warnings: list[str]
    # Where they are None, they do not apply, and the JSON leaves them out.
    served_from_host: bool | None = None
    parts: int | None = None
    parts_skipped: int | None = None
    complete: bool | None = None
    awaited_shards: list[int] | None = None
    workers: int | None = None


@dataclass(frozen=True)
class Outcome:
    """An `Outcome` says how many rows were computed, and on what."""

    rows: int
    device: str
    model: str
    threads: int
    is_offloaded: bool = False
    workers: int | None = None


class Stopwatch:
    """A `Stopwatch` adds up the seconds that all threads spend in each stage."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Add the time that the block takes to the stage `name`."""
        start = time.perf_counter()
        yield
        self.add({name: time.perf_counter() - start})

    def add(self, seconds: Mapping[str, float]) -> None:
        with self._lock:
            for name, spent in seconds.items():
                self.seconds[name] += spent

    def take(self) -> dict[str, float]:
        """Return the seconds so far, and reset them to zero."""
        with self._lock:
            taken, self.seconds = self.seconds, dict.fromkeys(STAGES, 0.0)
        return taken


def describe(plan: Plan, outcome: Outcome, clock: Stopwatch, seconds: float) -> Report:
    """Return the report of a run that took `seconds`. The caller adds the warnings."""
    features = describe_features(plan.counts, outcome.rows)
    ids = sum(feature.ids for feature in features)
    return Report(
        version=__version__,
        output=shown_name(plan.options.output or ""),
        device=outcome.device,
        device_model=outcome.model,
        threads=outcome.threads,
        rows=outcome.rows,
        ids=ids,
        seconds=round(seconds, 4),
        ids_per_second=round(ids / seconds),
        stages={stage: round(spent, 4) for stage, spent in clock.seconds.items()},
        features=features,
        results=list(_describe_results(plan.layout.results)),
        warnings=[],
        served_from_host=outcome.is_offloaded or None,
        workers=outcome.workers,
    )


def _describe_results(columns: Sequence[ResultColumn]) -> Iterator[ResultReport]:
    """Describe each result column, with its offset among the dense ones."""
    offset = 0
    for each in columns:
        yield ResultReport(each.name, each.dtype, None if each.is_list else offset, each.values_per_row)
        offset += 0 if each.is_list else each.values_per_row


def describe_features(all_counts: Sequence[Counts], rows: int) -> list[FeatureReport]:
    """Return the counts of each input column, and warn about any that look like a mistake."""
    features = [
        FeatureReport(name, ids, unknown, empty, counts.op, counts.skipped_events, counts.unknown_targets)
        for counts in all_counts
        for name, (ids, unknown, empty) in zip(counts.names, counts.totals.tolist(), strict=True)
    ]
    mostly_unknown = [feature for feature in features if feature.unknown_ids > feature.ids / 2]
    if columns := dict.fromkeys(feature.column for feature in mostly_unknown if not feature.counts_edges):
        warn(f"most ids in {listed(columns)} are not in the table. Check --table, --key and --start-index.")
    if any(feature.counts_edges for feature in mostly_unknown):
        warn("most edges name no node, and were left out. Check --src, --dst and --key.")
    for counts in all_counts:
        if counts.skipped_events is not None and rows and not counts.totals[:, 0].any():
            warn(f"every history of {listed(counts.names)} is empty. Check the keys, times and units.")
        if (counts.unknown_targets or 0) > rows / 2:
            warn("most targets are null, or are not in the table. Check --target and --key.")
    return features
