"""A job's outputs, checked against each other and its inputs. Making them touches nothing."""

from collections.abc import Sequence

from seqfeat.context import warn
from seqfeat.data.layout import Layout
from seqfeat.data.span import Span
from seqfeat.errors import UsageError
from seqfeat.inputs.discovery import ONLY_PART, Part
from seqfeat.options.job import JobSpec
from seqfeat.output.file import FileSink, PipeSink
from seqfeat.output.folder import FolderSink, job_digest
from seqfeat.output.output import Output, output_kind, writing
from seqfeat.output.record import OutputFileId
from seqfeat.output.sink import Sink
from seqfeat.output.staging import OutputFile
from seqfeat.plan import shards as shares
from seqfeat.plan.fingerprint import job_settings, sources
from seqfeat.plan.plan import Plan
from seqfeat.storage.files import (
    absolute,
    below,
    file_at,
    for_each,
    is_hidden,
    is_within,
    shown_name,
    size_and_time,
)


def refuse_unsupported(job: JobSpec) -> None:
    """What --resume, --shard and --cluster need, as far as the options alone tell."""
    run = job.run
    shares_out = "--shard" if run.shard is not None else "--cluster" if run.cluster is not None else None
    if not (flag := shares_out or ("--resume" if run.resume else None)):
        return
    if run.output is not None and output_kind(run.output) != "folder":
        raise UsageError(f"{flag} needs an output that is a folder. End its name with '/'.")
    if "-" in run.input:
        raise UsageError(f"{flag} needs files as the input, not standard input.")
    for options in (feature.options for feature in job.features):
        if shares_out and options.op not in ("pool", "embed", "arith"):
            raise UsageError(f"{options.op} needs all rows at once, so {flag} cannot share it out.")
        if getattr(options, "edge_grad", None) is not None:
            raise UsageError(f"{flag} serves one output, and --edge-grad would be a second.")


def main_output(job: JobSpec, plan: Plan, ways: int) -> Output:
    """A folder's work is cut so that `ways` processes can share it."""
    if job.run.output is None:
        raise UsageError("the job has no output. Give one with -o, or with the key 'output'.")
    _warn_about_name(job.run.output, job.run.input)
    return _output(
        job.run.output, plan.layout, job, plan, plan.rows.output_parts, plan.output_pass.parts, ways
    )


def side_outputs(job: JobSpec, plan: Plan) -> list[Output]:
    outputs, names = [], [name for name in (job.run.output, job.run.report) if name is not None]
    for name, column in filter(None, (feature.side_output for feature in plan.features)):
        for other in names:
            if is_within(file_at(name), file_at(other)) or is_within(file_at(other), file_at(name)):
                raise UsageError(f"--edge-grad {name} overlaps {other}, which this run writes too.")
        names.append(name)
        outputs.append(_output(name, Layout((), (column,)), job, plan, [ONLY_PART], [[]], ways=1))
    return outputs


def spans_of(plan: Plan, portions: Sequence[OutputFile]) -> list[list[Span]]:
    return [plan.output_pass.parts[each.part][each.key.first : each.key.stop] for each in portions]


def _output(
    name: str,
    layout: Layout,
    job: JobSpec,
    plan: Plan,
    parts: Sequence[Part],
    spans: Sequence[Sequence[Span]],
    ways: int,
) -> Output:
    options, kind = job.run, output_kind(name)
    target: Sink
    with writing(name):
        if kind == "folder":
            settings = job_settings(job)
            portions = _portions(job_digest(settings), plan, parts, spans, ways)
            target = FolderSink(file_at(name), parts, portions, settings, plan.input_files, options)
        elif kind == "pipe":
            target = PipeSink()
        else:
            target = FileSink(file_at(name), plan.input_files, options.overwrite, options.fsync)
    return Output(name, layout, options.compression, target)


def _portions(
    job: str, plan: Plan, parts: Sequence[Part], spans: Sequence[Sequence[Span]], ways: int
) -> list[OutputFile]:
    files = [absolute(part.path) for part in parts if plan.is_row_by_row and part != ONLY_PART]
    watched = list(zip(files, for_each(size_and_time, files, near=files), strict=True))
    digests, pieces = sources(plan, parts), shares.cut(spans, ways)
    weights = (shares.weight(spans[part][groups.start : groups.stop]) for part, groups in pieces)
    return [
        OutputFile(
            part,
            OutputFileId(job, digests[part], groups.start, groups.stop, len(spans[part])),
            share,
            watched[part] if watched else None,
        )
        for (part, groups), share in zip(pieces, shares.deal(weights, plan.options.share[1]), strict=True)
    ]


_FILE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".txt",
    ".pq",
    ".parq",
    ".feather",
    ".npz",
    ".pt",
    ".orc",
)


def _warn_about_name(output: str, inputs: Sequence[str]) -> None:
    if output_kind(output) == "folder" and output.lower().endswith(_FILE_SUFFIXES):
        warn(f"{output} is a folder of Parquet parts. Only .parquet, .arrow and .npy make one file.")
    target = file_at(output).resolve()
    for name in inputs if output != "-" else ():
        folder = file_at(name).resolve()
        if folder in target.parents and not any(map(is_hidden, below(target, folder).parts)):
            inside = f"{shown_name(output)} is inside the input {shown_name(name)}"
            warn(f"{inside}, so later runs will read it as input too.")
