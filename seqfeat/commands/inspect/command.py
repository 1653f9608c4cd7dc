"""This module defines `seqfeat inspect`, and prints its summary as text or JSON."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from seqfeat.commands import console
from seqfeat.commands.flags import StrictCommand, complete_path, flags, given_flags
from seqfeat.commands.inspect.summary import ColumnSummary, Lengths, Summary
from seqfeat.context import RunContext
from seqfeat.errors import UsageError, counted, shown_size
from seqfeat.options.declare import declared
from seqfeat.options.inspect import InspectOptions
from seqfeat.options.table import TableOptions

EXAMPLES = """\b
Examples:
  seqfeat inspect users.parquet --table items.parquet --key item_id
  seqfeat inspect clicks.csv.gz --list-separator '|' --json
"""
_BAR_LENGTH = 30
_TYPE_LENGTH = 60


@click.command(
    cls=StrictCommand,
    common=["column", "table", "key", "json"],
    epilog=EXAMPLES,
    params=[
        click.Argument(["paths"], metavar="PATH...", nargs=-1, required=True, shell_complete=complete_path),
        *flags(InspectOptions),
        *flags(TableOptions, but=["normalize", "hash"]),
        console.DEBUG,
    ],
)
def inspect(paths: tuple[str, ...], **values: Any) -> None:
    """Show a file's columns, list lengths, ids and vectors.

    PATH is any rows, table or edge list that the other commands read.
    """
    from seqfeat.commands.inspect.survey import survey

    given = given_flags(values)
    of_table = {name: given.pop(name) for name in declared(TableOptions) if name in given}
    options = InspectOptions(**given)
    if of_table and options.table is None:
        raise UsageError(f"{declared(TableOptions)[next(iter(of_table))].flag} needs --table.")
    with RunContext().active() as context:
        summary = survey(paths, options, TableOptions(**of_table))
    summary.warnings.extend(context.warnings)
    click.echo(json.dumps(asdict(summary), indent=2) if options.json else "\n".join(_lines(summary)))
    console.print_problem("Warning", *summary.warnings)


def _lines(summary: Summary) -> Iterator[str]:
    """Yield the summary as text: a line for the file, a line for each column, then the columns' details."""
    facts = [summary.format, counted(summary.rows, "row")]
    facts += [] if summary.row_groups is None else [counted(summary.row_groups, "row group")]
    facts += [counted(summary.files, "file")] * (summary.files > 1)
    facts += [] if summary.bytes is None else [shown_size(summary.bytes)]
    yield click.style(f"{console.printable(summary.path)}: ", bold=True) + ", ".join(facts)
    schema = [[each.name, _shorten(each.type), ", ".join(_value_facts(each))] for each in summary.columns]
    yield from console.aligned(schema, left=3)
    for column in summary.columns:
        first_alike = next(each for each in summary.columns if each.lengths == column.lengths)
        if details := list(_detail_lines(column, first_alike)):
            yield from ["", click.style(console.printable(column.name), bold=True), *details]


def _value_facts(column: ColumnSummary) -> Iterator[str]:
    """Yield the range of a column's values, and its counts of nulls and NaNs."""
    if column.min is not None and column.max is not None:
        yield f"{_number(column.min)} to {_number(column.max)}"
    if column.nulls:
        yield f"{column.nulls:,} null"
    if column.nan_count:
        yield f"{column.nan_count:,} NaN"


def _detail_lines(column: ColumnSummary, first_alike: ColumnSummary) -> Iterator[str]:
    """Yield a column's details. `first_alike` is the first column that has the same list lengths."""
    if column.note:
        yield f"  {console.printable(column.note)}"
    if column.width:
        nans = "" if column.nan_count is None else f", {column.nan_count:,} NaN"
        yield f"  width {column.width:,}{nans}"
    if norms := column.norms:
        yield f"  norms: min {norms.min:.4g}, mean {norms.mean:.4g}, max {norms.max:.4g}"
    if column.ids is not None:
        yield f"  unknown ids: {column.unknown_ids:,} of {column.ids:,} ({column.unknown_share:.1%})"
    if (lengths := column.lengths) and not lengths.min == lengths.max == column.width:
        if first_alike is column or lengths.min == lengths.max:
            yield from _length_lines(lengths)
        else:
            yield f"  lengths: as in {console.printable(first_alike.name)}"


def _length_lines(lengths: Lengths) -> Iterator[str]:
    """Yield the percentiles of the list lengths, and their histogram."""
    marks = ", ".join(f"{name} {getattr(lengths, name):,}" for name in ("min", "p50", "p90", "p99", "max"))
    yield f"  lengths: {marks}, mean {lengths.mean:,.1f}"
    tallest = max(each.rows for each in lengths.histogram)
    labels = [
        [f"{each.least}" if each.least == each.most else f"{each.least}-{each.most}", f"{each.rows:,}"]
        for each in lengths.histogram
    ]
    for label, each in zip(console.aligned(labels, left=0), lengths.histogram, strict=True):
        yield f"  {label}  {'#' * -(-_BAR_LENGTH * each.rows // tallest)}".rstrip()


def _number(value: int | float) -> str:
    return str(value) if isinstance(value, int) else f"{value:.6g}"


def _shorten(type_: str) -> str:
    return type_ if len(type_) <= _TYPE_LENGTH else type_[: _TYPE_LENGTH - 3] + "..."
