"""Progress, the summary and errors, all on standard error."""

import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import starmap
from typing import TYPE_CHECKING

import click

from seqfeat.errors import SeqfeatWarning, counted

if TYPE_CHECKING:
    from seqfeat.api.job import Job
    from seqfeat.run.report import FeatureReport, Report

MAX_FEATURES_SHOWN = 12


def printable(text: str, keeps_lines: bool = False) -> str:
    """Names and values from files must not reach a terminal as control codes."""
    return "".join(c if c.isprintable() or (keeps_lines and c == "\n") else repr(c)[1:-1] for c in text)


def complain(label: str, message: str) -> None:
    styled = click.style(f"{label}:", fg="red" if label == "Error" else "yellow", bold=True)
    click.echo(f"{styled} {printable(message, keeps_lines=True)}", err=True)


@contextmanager
def progress(quiet: bool) -> Iterator[Callable[[int, int | None], None]]:
    if quiet or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich import progress as bars
    from rich.console import Console

    rows = bars.TextColumn("{task.completed:,.0f} rows")
    columns = (bars.BarColumn(), bars.TaskProgressColumn(), rows, bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def aligned(rows: Sequence[Sequence[str]], left: int = 1) -> list[str]:
    """Indented lines with the first `left` columns flush left, and the rest flush right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        return cell.ljust(widths[index]) if index < left else cell.rjust(widths[index])

    return ["  " + "  ".join(starmap(padded, enumerate(row))).rstrip() for row in cells]


def run_and_tell(job: "Job") -> None:
    with (
        progress(job.quiet) as on_progress,
        warnings.catch_warnings(action="ignore", category=SeqfeatWarning),
    ):
        report = job.run(on_progress)
    if not job.quiet:
        _print_summary(report)
    for warning in report.warnings:
        complain("Warning", warning)


def _counts(label: str, features: Sequence["FeatureReport"]) -> list[str]:
    totals = map(sum, zip(*((f.ids, f.unknown_ids, f.empty_rows) for f in features), strict=True))
    return [label, *(f"{total:,}" for total in totals)]


def _table(header: list[str], shown: list["FeatureReport"], names_ops: bool) -> list[str]:
    rest: list[FeatureReport] = []
    if len(shown) > MAX_FEATURES_SHOWN:
        worst_first = sorted(shown, key=lambda feature: -feature.unknown_ids)
        shown, rest = worst_first[: MAX_FEATURES_SHOWN - 1], worst_first[MAX_FEATURES_SHOWN - 1 :]
    rows = [_counts(f"{each.op} {each.column}" if names_ops else each.column, [each]) for each in shown]
    if rest:
        rows.append(_counts(f"{len(rest)} more", rest))
    return aligned([header, *rows]) if rows else []


def _left_out(feature: "FeatureReport") -> Iterator[str]:
    if feature.skipped_events:
        yield f"  events skipped for a null key or time: {feature.skipped_events:,}"
    if feature.unknown_targets:
        yield f"  targets that are null or unknown: {feature.unknown_targets:,}"


def _progress_of_folder(report: "Report") -> Iterator[str]:
    if report.parts_skipped:
        yield f"  parts: {report.parts:,} written, {report.parts_skipped:,} finished already"
    if awaited := report.awaited_shards:
        named = f"shard{'s' * bool(awaited[1:])} {', '.join(map(str, awaited[:10]))}"
        more = f" and {len(awaited) - 10} more" if awaited[10:] else ""
        yield f"  the output is not complete until {named}{more} {'have' if awaited[1:] else 'has'} run"


def _print_summary(report: "Report") -> None:
    names_ops = len({feature.op for feature in report.features}) > 1
    graphs = [feature for feature in report.features if feature.counts_edges]
    columns = [feature for feature in report.features if not feature.counts_edges]
    output = "standard output" if report.output == "-" else printable(report.output)
    stages = ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in report.stages.items())
    rows = counted(report.rows, "row")
    speed = f"{report.ids_per_second:,} ids/s"
    workers = f"{counted(report.workers, 'worker')}, " if report.workers else ""
    if report.device == "none":
        click.echo("\n".join([f"Nothing to compute for {output}", *_progress_of_folder(report)]), err=True)
        return
    lines = [
        click.style(f"Wrote {rows} to {output} in {report.seconds:.2f} s", bold=True),
        *_progress_of_folder(report),
        f"  {report.device} ({report.device_model}), {workers}{report.threads} threads, {speed}",
        *["  the data is too large for the GPU's memory, and was served from the host"]
        * bool(report.served_from_host),
        f"  thread-seconds: {stages}",
        *_table(["nodes", "edges", "unknown edges", "receive nothing"], graphs, names_ops),
        *_table(["column", "ids", "unknown ids", "empty rows"], columns, names_ops),
        *dict.fromkeys(line for feature in columns for line in _left_out(feature)),
    ]
    click.echo("\n".join(lines), err=True)
