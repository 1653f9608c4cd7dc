"""This module plans a job's outputs, and checks them against each other and the inputs. It writes nothing."""

import re
from collections.abc import Sequence

from seqfeat.context import warn
from seqfeat.data.span import Span
from seqfeat.errors import UsageError
from seqfeat.formats.registry import listed_output_suffixes
from seqfeat.inputs.parts import ONLY_PART, Part
from seqfeat.options.declare import InMemory
from seqfeat.options.job import JobSpec
from seqfeat.options.operations import OPERATIONS
from seqfeat.output.folder import FolderSink, job_digest, schema_to_match
from seqfeat.output.output import Output, output_format, writing
from seqfeat.output.record import OutputFile, OutputFileId, ResumeRecord
from seqfeat.output.sink import FileSink, PipeSink, Sink, check_upload
from seqfeat.plan import shards
from seqfeat.plan.fingerprint import job_settings, sources
from seqfeat.plan.plan import Plan
from seqfeat.plan.scan import rows_in
from seqfeat.storage import files
from seqfeat.storage.files import File, file_at, is_within, shown_name
from seqfeat.storage.remote import Remote

_FILE_SUFFIX = r"\.(csv|tsv|json|jsonl|txt|pq|parq|feather|npz|pt|orc)\Z"


def refuse_unsupported(job: JobSpec) -> None:
    """Raise if the options alone show that the job cannot use its --resume, --shard or --cluster."""
    run = job.run
    sharding = "--shard" if run.shard is not None else "--cluster" if run.cluster is not None else None
    if not (flag := sharding or ("--resume" if run.resume else None)):
        return
    if run.output is not None and output_format(run.output) is not None:
        raise UsageError(f"{flag} needs an output that is a folder. End its name with '/'.")
    if "-" in run.input:
        raise UsageError(f"{flag} needs files as the input, not standard input.")
    for frame in job.in_memory:
        raise UsageError(f"{flag} needs files, but {frame} is in memory.")
    for options in (feature.options for feature in job.features):
        if run.shard is not None and not OPERATIONS[options.op].shardable:
            raise UsageError(
                f"{options.op} needs all rows at once, so it cannot run with --shard. Use --cluster."
            )
    for name in job.side_outputs:
        raise UsageError(f"{flag} works with only one output, and --{name.replace('_', '-')} adds a second.")


def main_output(job: JobSpec, plan: Plan, ways: int) -> Output:
    """Return the job's output. If it is a folder, its work is split so that `ways` processes can do it."""
    if (name := job.run.output) is None:
        raise UsageError("the job has no output. Give one with -o, or with the key 'output'.")
    _warn_about_name(name, job.run.input)
    sink = _make_sink(name, job, plan, plan.dataset.output_parts, plan.output_scan.parts, ways)
    if name != "-" and isinstance(path := file_at(name), Remote):
        planned = spans_of(plan, sink.planned) if isinstance(sink, FolderSink) else plan.output_scan.parts
        _check_uploads(path, plan, planned)
    return Output(name, plan.layout, job.run, sink)


def side_outputs(job: JobSpec, plan: Plan) -> list[Output]:
    """Return the outputs that features write besides the main one, as --edge-grad does."""
    outputs, names = [], [name for name in (job.run.output, job.run.report) if name is not None]
    for side in plan.sides:
        name = side.output.name
        for other in names:
            if is_within(file_at(name), file_at(other)) or is_within(file_at(other), file_at(name)):
                raise UsageError(f"{side.output.flag} {name} overlaps {other}, which this run writes too.")
        names.append(name)
        sink = _make_sink(name, job, plan, [ONLY_PART], [[]], ways=1)
        outputs.append(Output(name, side.layout, job.run, sink))
    return outputs


def spans_of(plan: Plan, output_files: Sequence[OutputFile]) -> list[list[Span]]:
    """Return the spans of the input that go to each output file."""
    return [plan.output_scan.parts[each.part][each.key.first : each.key.stop] for each in output_files]


def _make_sink(
    name: str, job: JobSpec, plan: Plan, parts: Sequence[Part], spans: Sequence[Sequence[Span]], ways: int
) -> Sink:
    """Return the sink for the output `name`, which is a pipe, a file or a folder."""
    format_ = output_format(name)
    with writing(name):
        if name == "-":
            return PipeSink()
        if format_ is not None:
            return FileSink(file_at(name), plan.input_files, job.run.overwrite, job.run.fsync)
        settings, with_whole_logs = _settings_to_resume(file_at(name), job, plan)
        if name == job.run.output and (schema := schema_to_match(file_at(name), parts, settings)):
            plan.layout = plan.layout.widened_to(schema)  # so that the folder keeps one schema
        output_files = _plan_output_files(
            job_digest(settings), sources(plan, parts, with_whole_logs), plan, parts, spans, ways
        )
        return FolderSink(file_at(name), parts, output_files, settings, plan.input_files, job.run)


def _settings_to_resume(folder: File, job: JobSpec, plan: Plan) -> tuple[dict[str, str], bool]:
    """Return the job's settings, and whether they digest logs whole, as in a record of release 0.4.0."""
    settings = job_settings(job, with_whole_logs=not plan.is_row_by_row)
    if job.run.resume and any(feature.reach for feature in plan.features):
        record = ResumeRecord(folder)
        if record.settings and job_digest(settings) not in record.settings:
            earlier = job_settings(job)
            if job_digest(earlier) in record.settings:
                return earlier, True
    return settings, False


def _plan_output_files(
    job: str,
    digests: Sequence[str],
    plan: Plan,
    parts: Sequence[Part],
    spans: Sequence[Sequence[Span]],
    ways: int,
) -> list[OutputFile]:
    """Return the files of an output folder, one for each split. The digests are of the job and each part."""
    paths = [files.absolute(part.path) for part in parts if plan.is_row_by_row and part != ONLY_PART]
    watched = list(zip(paths, files.for_each(files.size_and_time, paths, near=paths), strict=True))
    splits = shards.split_parts(spans, ways)
    weights = (shards.weight(spans[part][groups.start : groups.stop]) for part, groups in splits)
    output_files = []
    owners = shards.assign(weights, plan.options.shard_position[1])
    for (part, groups), shard in zip(splits, owners, strict=True):
        key = OutputFileId(job, digests[part], groups.start, groups.stop, len(spans[part]))
        output_files.append(OutputFile(part, key, shard, watched[part] if watched else None))
    return output_files


def _check_uploads(path: Remote, plan: Plan, spans_by_file: Sequence[Sequence[Span]]) -> None:
    """Raise or warn, before any work is done, if an output file will be too large for its store."""
    dense_bytes = sum(column.row_bytes for column in plan.layout.results if not column.is_list)
    rows, size = plan.output_scan.written_size() or (0, 0)
    most_rows = max((rows_in(spans) or 0 for spans in spans_by_file), default=0)
    if plan.options.compression == "none":
        check_upload(path, most_rows * dense_bytes)
    check_upload(path, size * most_rows // max(1, rows), is_certain=False)


def _warn_about_name(output: str, inputs: Sequence[str]) -> None:
    """Warn if an output folder is named like a file, or if the output lies inside an input folder."""
    if output_format(output) is None and re.search(_FILE_SUFFIX, output.lower()):
        warn(f"{output} is a folder of Parquet parts. Only {listed_output_suffixes('and')} make one file.")
    path = file_at(output).resolve()
    for name in (each for each in inputs if output != "-" and not isinstance(each, InMemory)):
        folder = file_at(name).resolve()
        if folder in path.parents and not any(map(files.is_hidden, files.below(path, folder).parts)):
            inside = f"{shown_name(output)} is inside the input {shown_name(name)}"
            warn(f"{inside}, so later runs will read it as input too.")
