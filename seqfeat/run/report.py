"""A `Report` says what a run did. The summary and the JSON file of `--report` are made from it."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, field
from typing import Any

from seqfeat import __version__
from seqfeat.context import DecodedColumn, warn
from seqfeat.data.layout import ResultColumn
from seqfeat.data.table import Categories
from seqfeat.errors import UsageError, listed
from seqfeat.frozen import Frozen
from seqfeat.ops.feature import Counts
from seqfeat.options.run import RunOptions
from seqfeat.output.output import writing
from seqfeat.output.sink import FileSink
from seqfeat.plan.plan import Plan
from seqfeat.storage.files import File, file_at, is_hidden, is_within, shown_name

STAGES = ("plan", "device", "read", "compute", "encode", "write")


class FeatureReport(Frozen):
    """A `FeatureReport` holds the counts of one column that a feature reads."""

    column: str
    ids: int  # used or unknown; nulls and padding are neither. In a graph, edges
    unknown_ids: int
    empty_rows: int  # in a graph, nodes that receive nothing
    op: str
    # Where they are None, they do not apply, and the JSON leaves them out.
    skipped_events: int | None = None  # with a null key or time
    unknown_targets: int | None = None  # including those that are null or padding
    name: str | None = None  # of the feature in a job file, or else its place there

    @property
    def counts_edges(self) -> bool:
        return self.op.startswith("graph")


class ResultReport(Frozen):
    """A `ResultReport` describes one result column."""

    name: str
    dtype: str
    offset: int | None  # among the dense results laid side by side, as in a .npy output; None for lists
    width: int
    categories: Categories | None = None  # of --one-hot. The JSON leaves None out.


class DecoderReport(Frozen):
    """A `DecoderReport` says how many rows of a column one decoder took."""

    column: str
    decoder: str  # "host", "gpu", or for ZSTD pages "gpu+host-zstd" or "gpu+nvcomp"
    rows: int
    edges: str | None = None  # the edge list that has the column, if the input does not


class SpillReport(Frozen):
    """A `SpillReport` describes something that went to disk: a log, a graph, a gradient or tables."""

    name: str
    folder: str
    bytes: int  # that this run wrote
    # These are None for what was held whole in mapped files, and the JSON then leaves them out.
    partitions: int | None = None
    tasks: int | None = None
    tasks_skipped: int | None = None  # because an earlier run had finished them


class Report(Frozen):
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
    decoders: list[DecoderReport] = field(default_factory=list)
    spilled: list[SpillReport] | None = None


class Outcome(Frozen):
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
    """Return the report of a run that took `seconds`. The caller adds the warnings and the decoders."""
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
        results=list(_describe_results(plan.layout.computed)),
        warnings=[],
        served_from_host=outcome.is_offloaded or None,
        workers=outcome.workers,
    )


def _describe_results(columns: Sequence[ResultColumn]) -> Iterator[ResultReport]:
    """Describe each result column, with its offset among the dense ones."""
    offset = 0
    for each in columns:
        yield ResultReport(
            each.name, each.dtype, None if each.is_list else offset, each.values_per_row, each.categories
        )
        offset += 0 if each.is_list else each.values_per_row


def describe_decoders(rows: Mapping[DecodedColumn, int]) -> list[DecoderReport]:
    found = (DecoderReport(column, decoder, count, edges) for (edges, column, decoder), count in rows.items())
    return sorted(found, key=lambda each: (each.edges or "", each.column, each.decoder))


def describe_features(all_counts: Sequence[Counts], rows: int) -> list[FeatureReport]:
    """Return the counts of each input column, and warn about any that look like a mistake."""
    features = [
        FeatureReport(
            name,
            ids,
            unknown,
            empty,
            counts.op,
            counts.skipped_events,
            counts.unknown_targets,
            counts.feature,
        )
        for counts in all_counts
        for name, (ids, unknown, empty) in zip(counts.names, counts.totals.tolist(), strict=True)
    ]
    versions = " With --table-time, a key is unknown before its first version."
    mostly_unknown = [feature for feature in features if feature.unknown_ids > feature.ids / 2]
    if columns := dict.fromkeys(feature.column for feature in mostly_unknown if not feature.counts_edges):
        remedy = (
            "Check --table, --key, --start-index and --hash. Words must match in case and punctuation too."
        )
        remedy += versions * any(counts.has_versions for counts in all_counts)
        warn(f"most ids in {listed(columns)} are not in the table. {remedy}")
    if any(feature.counts_edges for feature in mostly_unknown):
        warn("most edges name no node, and were left out. Check --src, --dst and --key.")
    for counts in all_counts:
        has_no_ids = rows > 0 and not counts.totals[:, 0].any()
        if has_no_ids and counts.skipped_events is not None:
            warn(f"every history of {listed(counts.names)} is empty. Check the keys, times and units.")
        elif has_no_ids and counts.op == "pool":
            warn(f"nothing was pooled from {listed(counts.names)}: every row is empty, or all was left out.")
        if (counts.unknown_targets or 0) > rows / 2:
            remedy = f"Check --target and --key.{versions * counts.has_versions}"
            warn(f"most targets are null, or are not in the table. {remedy}")
    return features


class ReportFile:
    """A `ReportFile` checks its name before the run, so that a bad name does not waste the work."""

    def __init__(self, options: RunOptions, inputs: Iterable[File]) -> None:
        assert options.report and options.output
        self._name, path, output = options.report, file_at(options.report), file_at(options.output)
        with writing(self._name):
            if self._name == "-" or path.is_dir():
                raise UsageError(f"--report {self._name!r} must name a file.")
            if path.resolve() == output.resolve():
                raise UsageError("--report and --output name the same file.")
            if is_within(path, output) and not is_hidden(path.name):
                cause = f"readers of the output {output} would mistake {path.name} for data"
                raise UsageError(f"{cause}. Name it _{path.name}.")
            self._sink = FileSink(path, inputs, overwrite=True, fsync=options.fsync)
            if path.exists() and not _may_be_json(path):
                raise UsageError(f"--report would replace {path}, which is not an earlier report.")
        if not is_within(path, output):
            with self._claimed():
                pass  # claiming it shows that it can be written

    def write(self, report: Report) -> None:
        """Write the report, without the fields that do not apply."""
        fields = _without_nulls(asdict(report))
        for name in fields.keys() & {"features", "decoders", "spilled"}:
            fields[name] = list(map(_without_nulls, fields[name]))
        for result in fields["results"]:
            if result["categories"] is None:
                del result["categories"]
        with self._claimed():
            self._sink.open(0).write(json.dumps(fields, indent=2).encode() + b"\n")
            self._sink.finish(0)
            self._sink.commit()

    @contextmanager
    def _claimed(self) -> Iterator[None]:
        """Hold the file for the block. Shards that were given the same name take turns."""
        try:
            with writing(self._name):
                self._sink.claim(waits=True)
                yield
        finally:
            self._sink.release()


def _without_nulls(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _may_be_json(path: File) -> bool:
    """Return True if the file starts like a JSON object, or is empty, as mktemp leaves it."""
    with path.open("rb") as file:
        return file.read(1) in b"{"
