"""This module has the public class `Job`, which imports the rest of the package only when it runs."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from seqfeat.context import RunContext, issue_warnings, spelt, warn
from seqfeat.errors import UsageError
from seqfeat.options.declare import in_memory
from seqfeat.options.job import parse_job
from seqfeat.options.spelling import as_keys

if TYPE_CHECKING:
    import pyarrow as pa

    from seqfeat.plan.features import ResourceCache
    from seqfeat.run.report import Report
    from seqfeat.run.warm import Warmed


class DryRun(NamedTuple):
    """A dry run describes the output that a job would write."""

    schema: "pa.Schema"
    rows: int | None  # None for Arrow input, which only reading counts
    bytes: int | None  # an estimate, before compression
    warnings: list[str]


class Job:
    """A job computes features over one reading of some rows. It can be pickled."""

    # How messages name options. The commands, whose users wrote flags, replace it.
    _spell: Callable[[str], str] = staticmethod(as_keys)

    def __init__(self, keys: Mapping[str, Any]) -> None:
        """Make a job from the keys of a job file. Its paths are relative to the current folder.

        A data frame may stand for the path of rows, events, edges or a table, and a `Table` for a table's.
        """
        with spelt(self._spell):
            self._spec = parse_job(_with_frames(keys, "the job", {}))
        self._opened: ResourceCache | None = None

    @classmethod
    def from_file(cls, path: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Self:
        """Read a TOML job. `changes` replace its keys as `--set` does: `{"features.taste.last": 20}`."""
        from seqfeat.options.job_file import read_job_file, with_changes

        job = cls.__new__(cls)
        with spelt(job._spell):
            keys = with_changes(read_job_file(Path(path)), _with_frames(changes or {}, "changes", {}))
            job._spec, job._opened = parse_job(keys, os.fspath(path)), None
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

        with spelt(self._spell):
            report = run_job(self._spec, progress or (lambda done, total: None), started, self._spell)
            issue_warnings(report.warnings)
        return report

    def dry_run(self) -> DryRun:
        """Check the job against its files' schemas and describe the output, without writing anything."""
        from seqfeat.output.sink import OutputExistsError
        from seqfeat.plan import outputs
        from seqfeat.plan.features import ResourceCache
        from seqfeat.plan.plan import Plan

        with (
            spelt(self._spell),
            RunContext(self._spec.run.threads, self._spec.run.memory).active() as context,
        ):
            outputs.refuse_unsupported(self._spec)
            plan = Plan(self._spec, ResourceCache())
            has_file, shards = self._spec.run.output not in (None, "-"), self._spec.run.shard_position[1]
            main = [outputs.main_output(self._spec, plan, shards)] if has_file else []
            for output in (*main, *outputs.side_outputs(self._spec, plan)):
                try:
                    output.check()
                except OutputExistsError as error:
                    warn(str(error))
            rows, size = plan.output_scan.written_size() or (None, None)
        return DryRun(plan.layout.schema, rows, size, list(map(self._spell, context.warnings)))

    def warm(self) -> "Warmed":
        """Compile the kernels that the job needs into the kernel cache, and write no output.

        The result has the cache's `folder`, the number of `kernels` in use, and how many were `compiled`.
        """
        from seqfeat.run.warm import warm_job

        with spelt(self._spell):
            return warm_job(self._spec)

    def transform(self, batch: Any, *, lists: bool = False, same_type: bool = False) -> Any:
        """Return the kept columns and the results for rows in memory, ignoring the job's input and output.

        A `RecordBatch` gives a `RecordBatch`. A `Table` gives a `Table`, and so does a Polars or pandas frame
        without `same_type`. With `lists`, results are plain lists and not fixed-size ones, as Spark needs.
        Tables and events are read at the first call, and stay on the device for later ones.
        """
        from seqfeat.api import frames
        from seqfeat.inputs.dataset import Dataset
        from seqfeat.plan.features import ResourceCache
        from seqfeat.plan.plan import rows_options
        from seqfeat.run.job import transform

        for name in self._spec.side_outputs:
            raise UsageError(f"transform gives one table, and {name} would be a second. Use run.")
        if same_type:
            frames.check_same_type(batch)
        spec = replace(self._spec, run=replace(self._spec.run, input=(), output=None, report=None))
        self._opened = self._opened or ResourceCache()
        with spelt(self._spell):
            rows = Dataset.of("the batch", frames.as_arrow_table(batch, "transform"), rows_options(spec.run))
            table, plan, warnings = transform(spec, self._opened, rows)
            issue_warnings(warnings)
        table = frames.with_plain_lists(table, len(plan.layout.results) if lists else 0)
        if same_type:
            return frames.as_type_of(
                batch, table, has_same_rows=plan.dataset is plan.input and len(table) == rows.count()
            )
        return frames.as_arrow_like(batch, table)


def _with_frames(value: Any, key: str, converted: dict[int, Any]) -> Any:
    """Return a job's keys with each data frame or `Table` among them wrapped, so that it passes for a path.

    `converted` has the frames by their ids, so that one which is given twice is read once.
    """
    if isinstance(value, Mapping):
        return {name: _with_frames(own, name, converted) for name, own in value.items()}
    if isinstance(value, list | tuple):
        return [_with_frames(own, key, converted) for own in value]
    if hasattr(type(value), "_for_lookup"):
        return in_memory(f"the Table given as {key}", value)
    if not (hasattr(value, "__arrow_c_stream__") or hasattr(value, "collect")):
        return list(value) if getattr(value, "ndim", 0) == 1 else value  # such as some of a frame's columns
    from seqfeat.api.frames import as_arrow_table

    if id(value) not in converted:
        converted[id(value)] = in_memory(f"the frame given as {key}", as_arrow_table(value, key))
    return converted[id(value)]
