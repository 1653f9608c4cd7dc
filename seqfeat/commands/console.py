"""These functions print the progress bar, the summary, warnings and errors, all on standard error."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import TYPE_CHECKING

import click

from seqfeat.errors import SeqfeatWarning, counted, listed, shown_size

if TYPE_CHECKING:
    from seqfeat.api.job import Job
    from seqfeat.run.report import FeatureReport, Report, SpillReport

MAX_FEATURES_SHOWN = 12
_DECODERS = {
    "gpu": "on the GPU",
    "gpu+nvcomp": "on the GPU, with ZSTD by nvCOMP",
    "gpu+host-zstd": "on the GPU, with ZSTD by the host",
    "host": "on the host",
}


def _remember_debug(context: click.Context, parameter: click.Parameter, is_set: bool) -> None:
    if is_set:
        context.ensure_object(dict)["debug"] = True


DEBUG = click.Option(
    ["--debug"],
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show a traceback with an error.",
)


def printable(text: str) -> str:
    """Escape control codes, so that names and values from files cannot act on the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def print_problem(label: str, *messages: str) -> None:
    """Print each message after a coloured label, which is "Error" or "Warning"."""
    styled = click.style(f"{label}:", fg="red" if label == "Error" else "yellow", bold=True)
    for message in messages:
        # A message's own further lines are indented. Any other break is from a name, and could forge a line.
        _tell(f"{styled} " + "\n  ".join(map(printable, message.split("\n  "))))


def _tell(text: str) -> None:
    """Print on standard error. If that is closed or full, the run's outcome and status still stand."""
    with suppress(OSError):
        click.echo(text, err=True)


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Return a table as indented lines, with the first `left` columns flush left and the rest flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        return cell.ljust(widths[index]) if index < left else cell.rjust(widths[index])

    return ["  " + "  ".join(starmap(padded, enumerate(row))).rstrip() for row in cells]


def warm_and_report(job: "Job") -> None:
    """Fill the kernel cache for a job, and say what it holds."""
    folder, kernels, compiled = job.warm()
    if not job.quiet:
        _tell(
            printable(
                f"Compiled {counted(compiled, 'kernel')} into {folder}, and found {kernels - compiled} there."
            )
        )


def run_and_report(job: "Job") -> None:
    """Run a job with a progress bar, then print its summary and its warnings."""
    from seqfeat.commands.bus_error import explaining_bus_errors

    with explaining_bus_errors(), _progress_bar(job.quiet) as on_progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", SeqfeatWarning)
        report = job.run(on_progress)
    if not job.quiet:
        _tell("\n".join(_summary_lines(report)))
    print_problem("Warning", *report.warnings)


@contextmanager
def _progress_bar(quiet: bool) -> Iterator[Callable[[int, int | None], None] | None]:
    """Show a progress bar and yield the function that moves it. Yield None if no bar is wanted."""
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    rows = bars.TextColumn("{task.completed:,.0f} rows")
    columns = (bars.BarColumn(), bars.TaskProgressColumn(), rows, bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _summary_lines(report: "Report") -> Iterator[str]:
    """Yield the summary of a run: what it wrote, where it ran, and the counts of its features."""
    output = "standard output" if report.output == "-" else printable(report.output)
    if report.device == "none":
        yield from [f"Nothing to compute for {output}", *_folder_lines(report)]
        return
    yield click.style(f"Wrote {counted(report.rows, 'row')} to {output} in {report.seconds:.2f} s", bold=True)
    yield from _folder_lines(report)
    workers = f"{counted(report.workers, 'worker')}, " if report.workers else ""
    threads, speed = counted(report.threads, "thread"), f"{report.ids_per_second:,} ids/s"
    yield f"  {report.device} ({report.device_model}), {workers}{threads}, {speed}"
    if report.served_from_host:
        yield "  the data is too large for the GPU's memory, and was served from the host"
    yield from map(_spill_line, report.spilled or ())
    yield from _decoder_lines(report)
    yield "  thread-seconds: " + ", ".join(f"{stage} {spent:.2f}" for stage, spent in report.stages.items())
    names_ops = len({feature.op for feature in report.features}) > 1
    graphs = [feature for feature in report.features if feature.counts_edges]
    columns = [feature for feature in report.features if not feature.counts_edges]
    yield from _counts_table(["nodes", "edges", "unknown edges", "receive nothing"], graphs, names_ops)
    yield from _counts_table(["column", "ids", "unknown ids", "empty rows"], columns, names_ops)
    yield from dict.fromkeys(line for feature in columns for line in _skipped_lines(feature))
    for categories, name in {
        each.categories: each.name for each in report.results if each.categories
    }.items():
        yield printable(f"  {name}: {len(categories):,} categories, in the order {listed(categories)}")


def _spill_line(spilled: "SpillReport") -> str:
    how = (
        "as mapped files" if spilled.partitions is None else f"in {counted(spilled.partitions, 'partition')}"
    )
    resumed = (
        f"; {spilled.tasks_skipped:,} of {spilled.tasks:,} tasks were finished already"
        if spilled.tasks_skipped
        else ""
    )
    return printable(
        f"  spilled {spilled.name} to {spilled.folder}: {shown_size(spilled.bytes)} {how}{resumed}"
    )


def _decoder_lines(report: "Report") -> Iterator[str]:
    """Yield a line for each decoder with its columns, if the run used a GPU."""
    for decoder, label in _DECODERS.items() if "cuda" in report.device else ():
        if columns := dict.fromkeys(each.column for each in report.decoders if each.decoder == decoder):
            yield f"  decoded {label}: {printable(listed(columns))}"


def _folder_lines(report: "Report") -> Iterator[str]:
    """Yield how many parts of an output folder were finished already, and which shards it still awaits."""
    if report.parts_skipped:
        yield f"  parts: {report.parts:,} written, {report.parts_skipped:,} finished already"
    if awaited := report.awaited_shards:
        named = f"shard{'s' * bool(awaited[1:])} {', '.join(map(str, awaited[:10]))}"
        more = f" and {len(awaited) - 10} more" if awaited[10:] else ""
        yield f"  the output is not complete until {named}{more} {'have' if awaited[1:] else 'has'} run"


def _counts_table(header: list[str], features: list["FeatureReport"], names_ops: bool) -> list[str]:
    """Return a table of the features' counts. Of many, those with the fewest unknown ids share one row."""
    rest: list[FeatureReport] = []
    if len(features) > MAX_FEATURES_SHOWN:
        worst_first = sorted(features, key=lambda feature: -feature.unknown_ids)
        features, rest = worst_first[: MAX_FEATURES_SHOWN - 1], worst_first[MAX_FEATURES_SHOWN - 1 :]
    rows = [_totals(_label(each, names_ops), [each]) for each in features]
    if rest:
        rows.append(_totals(f"{len(rest)} more", rest))
    return aligned([header, *rows]) if rows else []


def _label(feature: "FeatureReport", names_op: bool) -> str:
    column = f"{feature.op} {feature.column}" if names_op else feature.column
    return f"{feature.name}: {column}" if feature.name else column


def _totals(label: str, features: Sequence["FeatureReport"]) -> list[str]:
    totals = map(sum, zip(*((f.ids, f.unknown_ids, f.empty_rows) for f in features), strict=True))
    return [label, *(f"{total:,}" for total in totals)]


def _skipped_lines(feature: "FeatureReport") -> Iterator[str]:
    name = f"{printable(feature.name)}: " if feature.name else ""
    if feature.skipped_events:
        yield f"  events skipped for a null key or time: {feature.skipped_events:,}"
    if feature.unknown_targets:
        yield f"  {name}targets that are null or unknown: {feature.unknown_targets:,}"
