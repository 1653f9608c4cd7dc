"""This module has the public class `Job`, which imports the rest of the package only when it runs."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from seqfeat.context import RunContext, issue_warnings, warn
from seqfeat.errors import UsageError
from seqfeat.options.job import parse_job

if TYPE_CHECKING:
    import pyarrow as pa

    from seqfeat.plan.features import ResourceCache
    from seqfeat.run.report import Report


class DryRun(NamedTuple):
    """A dry run describes the output that a job would write."""

    schema: "pa.Schema"
    rows: int | None  # None for Arrow input, which only reading counts
    bytes: int | None  # an estimate, before compression
    warnings: list[str]


class Job:
    """A job computes features over one reading of some rows. It can be pickled."""

    def __init__(self, keys: Mapping[str, Any]) -> None:
        """Make a job from the keys of a job file. Its paths are relative to the current folder."""
        self._spec = parse_job(keys)
        self._opened: ResourceCache | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Self:
        """Read a TOML job. `changes` replace its keys as `--set` does: `{"features.taste.last": 20}`."""
        from seqfeat.options.job_file import read_job_file, with_changes

        job = cls.__new__(cls)
        job._spec = parse_job(with_changes(read_job_file(Path(path)), changes or {}), os.fspath(path))
        job._opened = None
        return job

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    @property
    def quiet(self) -> bool:
        return self._spec.run.quiet

    def run(self, progress: Callable[[int, int | None], None] | None = None) -> "Report":
        """Write the output. `progress` is told the rows done, and the rows in all if that is known."""
        started = time.perf_counter()
        if self._spec.run.device.startswith("cuda") and not self._spec.run.cluster:
            from seqfeat import driver

            driver.start_in_background(driver.gpu_number(self._spec.run.device))  # beside the imports
        from seqfeat.run.job import run_job

        report = run_job(self._spec, progress or (lambda done, total: None), started)
        issue_warnings(report.warnings)
        return report

    def dry_run(self) -> DryRun:
        """Check the job against its files' schemas and describe the output, without writing anything."""
        from seqfeat.output.sink import OutputExistsError
        from seqfeat.plan import outputs
        from seqfeat.plan.features import ResourceCache
        from seqfeat.plan.plan import Plan

        outputs.refuse_unsupported(self._spec)
        with RunContext(self._spec.run.threads).active() as context:
            plan = Plan(self._spec, ResourceCache())
            has_file, shards = self._spec.run.output not in (None, "-"), self._spec.run.shard_position[1]
            main = [outputs.main_output(self._spec, plan, shards)] if has_file else []
            for output in (*main, *outputs.side_outputs(self._spec, plan)):
                try:
                    output.check()
                except OutputExistsError as error:
                    warn(str(error))
            rows, size = plan.output_scan.written_size() or (None, None)
        return DryRun(plan.layout.schema, rows, size, context.warnings)

    def transform(self, batch: Any, *, lists: bool = False) -> "pa.RecordBatch | pa.Table":
        """Return the kept columns and the results for rows in memory, ignoring the job's input and output.

        A `RecordBatch` gives a `RecordBatch`. A `Table`, or a Polars or pandas frame, gives a `Table`. With
        `lists`, results are plain lists and not fixed-size ones, as Spark needs.
        Tables and events are read at the first call, and stay on the device for later ones.
        """
        from seqfeat.api.arguments import as_rows, shaped_like
        from seqfeat.plan.features import ResourceCache
        from seqfeat.plan.plan import rows_options
        from seqfeat.run.job import transform

        for name in self._spec.side_outputs:
            raise UsageError(f"transform gives one table, and {name} would be a second. Use run.")
        in_memory = replace(self._spec, run=replace(self._spec.run, input=(), output=None, report=None))
        self._opened = self._opened or ResourceCache()
        table, report = transform(in_memory, self._opened, as_rows(batch, rows_options(in_memory.run)))
        issue_warnings(report.warnings)
        return shaped_like(batch, table, len(report.results) if lists else 0)
