"""What a run did: the source of the summary, and of `--report`."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path

from seqfeat.errors import UsageError, listed
from seqfeat.io.formats.layout import ResultColumn
from seqfeat.io.output import writing
from seqfeat.io.rows.parts import is_passed_over
from seqfeat.io.targets.single import FileTarget
from seqfeat.ops.feature import Counts

STAGES = ("plan", "device", "read", "compute", "encode", "write")


@dataclass(frozen=True)
class FeatureReport:
    column: str
    ids: int  # used or unknown; nulls and padding are neither. In a graph, edges
    unknown_ids: int
    empty_rows: int  # in a graph, nodes that receive nothing
    op: str
    # Where they are None, they do not apply, and the JSON leaves them out.
    skipped_events: int | None = None  # with a null key or time
    unknown_targets: int | None = None  # or null, or padding

    @property
    def counts_edges(self) -> bool:
        return self.op.startswith("graph")


@dataclass(frozen=True)
class ResultReport:
    name: str
    dtype: str
    offset: int | None  # among the dense results laid side by side, as in a .npy output; None for lists
    width: int


@dataclass(frozen=True)
class Report:
    """Field names are public: they are the keys of the JSON report."""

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


class Stopwatch:
    """Seconds per stage, added up over threads."""

    def __init__(self) -> None:
        self.seconds = dict.fromkeys(STAGES, 0.0)
        self._lock = threading.Lock()

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        with self._lock:
            self.seconds[name] += time.perf_counter() - start


class ReportFile:
    def __init__(self, name: str, output: str, inputs: Iterable[Path]) -> None:
        """Checked before the run, so that a bad name does not waste it."""
        path = Path(name)
        if name == "-" or path.is_dir():
            raise UsageError(f"--report {name!r} must name a file.")
        if path.resolve() == Path(output).resolve():
            raise UsageError("--report and --output name the same file.")
        if Path(output).resolve() in path.resolve().parents and not is_passed_over(path.name):
            raise UsageError(f"readers of {output} would take {path.name} for data. Name it _{path.name}.")
        self._name, self._target = name, FileTarget(path, inputs, overwrite=True)
        with writing(name):
            if path.exists() and not _may_be_json(path):
                raise UsageError(f"--report would replace {name}, which is not an earlier report.")
            if Path(output).resolve() not in path.resolve().parents:
                self._target.open().close()
                self._target.discard()

    def write(self, report: Report) -> None:
        fields = asdict(report)
        fields["features"] = [
            {name: value for name, value in each.items() if value is not None} for each in fields["features"]
        ]
        try:
            with writing(self._name):
                with self._target.open() as file:
                    file.write(json.dumps(fields, indent=2).encode() + b"\n")
                self._target.commit()
        finally:
            self._target.discard()


def _may_be_json(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) in b"{"  # or is empty, as from mktemp


def describe_results(columns: Sequence[ResultColumn]) -> list[ResultReport]:
    offsets = accumulate((0 if column.is_list else column.values_per_row for column in columns), initial=0)
    return [
        ResultReport(column.name, column.dtype, None if column.is_list else offset, column.values_per_row)
        for column, offset in zip(columns, offsets, strict=False)
    ]


def describe_features(all_counts: Sequence[Counts], rows: int) -> tuple[list[FeatureReport], list[str]]:
    """Each input column's counts, and warnings about any that look like a mistake."""
    features = [
        FeatureReport(name, ids, unknown, empty, counts.op, counts.skipped_events, counts.unknown_targets)
        for counts in all_counts
        for name, (ids, unknown, empty) in zip(counts.names, counts.totals.tolist(), strict=True)
    ]
    mostly_unknown = [feature for feature in features if feature.unknown_ids > feature.ids / 2]
    warnings = []
    if columns := dict.fromkeys(feature.column for feature in mostly_unknown if not feature.counts_edges):
        warnings.append(
            f"most ids in {listed(columns)} are not in the table. Check --table, --key and --start-index."
        )
    if any(feature.counts_edges for feature in mostly_unknown):
        warnings.append("most edges name no node, and were left out. Check --src, --dst and --key.")
    for counts in all_counts:
        if counts.skipped_events is not None and rows and not counts.totals[:, 0].any():
            warnings.append(
                f"every history of {listed(counts.names)} is empty. Check the keys, times and units."
            )
        if (counts.unknown_targets or 0) > rows / 2:
            warnings.append("most targets are null, or are not in the table. Check --target and --key.")
    return features, list(dict.fromkeys(warnings))
