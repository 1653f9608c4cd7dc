"""These functions run a job: they plan it, claim the output, have the rows computed, and commit."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import pyarrow as pa

from seqfeat.context import RunContext, warn
from seqfeat.errors import DataError, SeqfeatError, shown_size
from seqfeat.inputs.dataset import Dataset
from seqfeat.machine import available_threads
from seqfeat.options.job import JobSpec
from seqfeat.output.folder import FolderSink
from seqfeat.output.output import MemorySink, Output
from seqfeat.plan import outputs
from seqfeat.plan.budget import NEGLIGIBLE_BYTES
from seqfeat.plan.features import ResourceCache
from seqfeat.plan.plan import Plan
from seqfeat.run.executor import Executor, arrow_threads
from seqfeat.run.placement import Placement
from seqfeat.run.report import (
    Outcome,
    Report,
    ReportFile,
    Stopwatch,
    describe,
    describe_decoders,
    describe_features,
)
from seqfeat.run.spilling import Spilling
from seqfeat.run.stream import OnProgress
from seqfeat.storage.changes import changed_error, changed_files
from seqfeat.storage.files import File


def run_job(
    job: JobSpec, on_progress: OnProgress, started: float, spell: Callable[[str], str] = str
) -> Report:
    """Run a job and report on it. `started` is the `time.perf_counter()` at which the user began to wait.

    `spell` rewords the report's warnings.
    """
    options, clock, context = job.run, Stopwatch(), RunContext(job.run.threads, job.run.memory)
    threads = context.threads
    outputs.refuse_unsupported(job)
    with ExitStack() as stack:
        stack.enter_context(arrow_threads(threads))
        stack.enter_context(context.active())
        own = replace(options, device="cpu") if options.cluster else options
        placement = stack.enter_context(closing(Placement(own, threads, clock)))
        with clock.stage("plan"):
            plan, cluster = Plan(job, ResourceCache()), None
            if options.fail_if_empty:
                _refuse_empty(plan)
            if options.cluster:
                from seqfeat.run.dask_client import Cluster

                cluster = stack.enter_context(closing(Cluster(job, plan, clock)))
            output = outputs.main_output(job, plan, cluster.size if cluster else options.shard_position[1])
            sides = outputs.side_outputs(job, plan)
            report_file = ReportFile(options, plan.input_files) if options.report else None
            spilling = Spilling(job, plan)
        folder = output.sink if isinstance(output.sink, FolderSink) else None
        with _mention_kept_parts(folder), ExitStack() as claims:
            with clock.stage("plan"):
                for each in (output, *sides):
                    claims.enter_context(each)
            spilling.pending = folder.pending if folder else None
            with spilling.folder, _refusing_changes(context, plan, folder):
                if folder and not folder.pending and (options.resume or options.shard or cluster):
                    outcome = Outcome(rows=0, device="none", model="", threads=threads)
                elif cluster and folder:
                    outcome = cluster.run(spilling, folder.pending, on_progress)
                else:
                    executor = prepare_here(plan, placement, spilling, clock, context)
                    outcome = _run_here(executor, plan, output, sides, on_progress)
            with clock.stage("write"):
                for each in (*sides, output):
                    each.commit()
        _warn_of_large_pages(*context.largest_page, options.memory)
        report = describe(plan, outcome, clock, time.perf_counter() - started)
    report = replace(report, spilled=spilling.reports())
    report.warnings.extend(map(spell, context.warnings))
    report.decoders.extend(describe_decoders(context.decoded_rows))
    if folder:
        report = replace(
            report,
            parts=len(folder.pending),
            parts_skipped=folder.skipped,
            complete=not folder.awaited,
            awaited_shards=folder.awaited if options.shard else None,
        )
    if report_file:
        report_file.write(report)
    return report


def transform(job: JobSpec, cache: ResourceCache, rows: Dataset) -> tuple[pa.Table, Plan, list[str]]:
    """Run a job on rows in memory. Return its output as a table, its plan, and its warnings."""
    clock, threads = Stopwatch(), job.run.threads or available_threads()
    with RunContext(threads).active() as context, closing(Placement(job.run, threads, clock)) as placement:
        plan = Plan(job, cache, rows)
        executor = Executor(plan, placement, threads, clock)
        executor.start(plan.output_scan.parts)
        sink = MemorySink(plan.layout, is_on_gpu=executor.features.backend.array_device != "cpu")
        outcome = executor.outcome(executor.write(plan.output_scan.parts, sink, lambda done, total: None))
        describe_features(plan.counts, outcome.rows)  # for its warnings
    return sink.table(), plan, context.warnings


def prepare_here(
    plan: Plan, placement: Placement, spilling: Spilling, clock: Stopwatch, context: RunContext
) -> Executor:
    """Return the plan's executor, after computing in partitions any logs or graphs that do not fit."""
    with clock.stage("plan"):
        placement.choose(plan)
        if plan.needs_partitions(gpu_memory := placement.gpu_memory()):
            spilling.partition()
    executor = Executor(plan, placement, context.threads, clock)
    spilling.prepare(executor)
    if spilling.work:
        from seqfeat.run.tasks import TaskRunner
        from seqfeat.spill.steps import Sizes

        runner = TaskRunner(plan, spilling.work, executor, placement, clock, spilling.folder.for_arrays())
        sizes = Sizes(executor.budget.for_partitions, context.threads, gpu_memory=gpu_memory)
        spilling.compute(sizes, lambda tasks: (runner.do(task, context) for task in tasks), runner.release)
    return executor


def _run_here(
    executor: Executor, plan: Plan, output: Output, sides: Sequence[Output], on_progress: OnProgress
) -> Outcome:
    """Compute and write what is missing of the outputs, in this process."""
    sink = output.sink
    parts = outputs.spans_of(plan, sink.pending) if isinstance(sink, FolderSink) else plan.output_scan.parts
    executor.start(parts)
    rows = executor.write(parts, output, on_progress)
    executor.write_sides(sides)
    return executor.outcome(rows)


def _refuse_empty(plan: Plan) -> None:
    """Raise if the input has no row that meets the conditions. A shard counts the rows of all shards."""
    if not (plan.input.has_rows() and plan.dataset.has_rows()):
        dataset = plan.dataset if plan.input.has_rows() else plan.input
        left = " that meets the conditions" if dataset.is_filtered else ""
        raise DataError(f"{dataset.name} has no row{left}, so --fail-if-empty wrote nothing.")


def _warn_of_large_pages(size: int, file: str, memory: int | None) -> None:
    if memory and size > max(memory // 2, NEGLIGIBLE_BYTES):
        warn(
            f"{file} has a page that takes {shown_size(size)}. No reader can cut a page, so the run may have "
            "passed --memory. Write the file with smaller pages or row groups."
        )


@contextmanager
def _refusing_changes(context: RunContext, plan: Plan, folder: FolderSink | None) -> Iterator[None]:
    """Raise at the end of the block if any file that the run reads has changed.

    That replaces any other error, because a file that changes under a reader often looks damaged.
    """

    def refuse(changed: list[File]) -> None:
        if changed:
            # A part is checked before its own output is staged. Any other file may have spoiled them all.
            if folder and not (plan.is_row_by_row and set(changed).isdisjoint(plan.shared_files)):
                folder.distrust()
            raise changed_error(changed)

    try:
        yield
    except Exception:
        changed = []
        with suppress(DataError):  # the store may be down, and then the first error says more
            changed = changed_files(context.watched)
        refuse(changed)
        raise
    refuse(changed_files(context.watched))


@contextmanager
def _mention_kept_parts(folder: FolderSink | None) -> Iterator[None]:
    """Add to any error how many finished parts --resume can go on from."""
    try:
        yield
    except SeqfeatError as error:
        if folder and folder.kept:
            parts = "1 finished part is" if folder.kept == 1 else f"{folder.kept:,} finished parts are"
            error.args = (f"{error}\n  {parts} kept out of readers' sight, for --resume to go on from.",)
        raise
