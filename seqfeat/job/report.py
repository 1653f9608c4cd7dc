"""What a run did: the source of the summary, and of `--report`."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import accumulate
from pathlib import Path

from seqfeat.arrays import Positions
from seqfeat.errors import UsageError, listed
from seqfeat.io.formats.layout import ResultColumn
from seqfeat.io.output import writing
from seqfeat.io.rows.parts import is_passed_over
from seqfeat.io.targets.single import FileTarget
from seqfeat.ops.pool import TALLIES, Pool

STAGES = ("plan", "device", "read", "compute", "encode", "write")


@dataclass(frozen=True)
class FeatureReport:
    column: str
    ids: int  # pooled or unknown; nulls and padding are neither
    unknown_ids: int
    empty_rows: int


@dataclass(frozen=True)
class ResultReport:
    name: str
    dtype: str
    offset: int  # among the results laid side by side, as in a .npy output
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
        try:
            with writing(self._name):
                with self._target.open() as file:
                    file.write(json.dumps(asdict(report), indent=2).encode() + b"\n")
                self._target.commit()
        finally:
            self._target.discard()


def _may_be_json(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(1) in b"{"  # or is empty, as from mktemp


def describe_results(columns: Sequence[ResultColumn]) -> list[ResultReport]:
    offsets = accumulate((column.values_per_row for column in columns), initial=0)
    return [
        ResultReport(column.name, column.dtype, offset, column.values_per_row)
        for column, offset in zip(columns, offsets, strict=False)
    ]


def describe_features(pool: Pool, tallies: Positions) -> tuple[list[FeatureReport], list[str]]:
    """Each input column's counts, and warnings about any that look like a mistake."""
    features, overflowed = [], []
    for column, row in zip(pool.columns, tallies.tolist(), strict=True):
        tally = dict(zip(TALLIES, row, strict=True))
        skipped = 0 if pool.options.unknown == "zero" else tally["unknown_ids"]
        features.append(
            FeatureReport(column.name, tally["pooled"] + skipped, tally["unknown_ids"], tally["empty_rows"])
        )
        if tally["infinite_float16"]:
            overflowed.append(column.name)
    warnings = []
    if mostly_unknown := [feature.column for feature in features if feature.unknown_ids > feature.ids / 2]:
        warnings.append(
            f"most ids in {listed(mostly_unknown)} are not in the table. "
            "Check --table, --key and --start-index."
        )
    if overflowed:
        warnings.append(
            f"some results for {listed(overflowed)} are infinite. float16 ends at 65504; try --dtype float32."
        )
    return features, warnings
