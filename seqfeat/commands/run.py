"""This module defines `seqfeat run`, which runs a job file."""

from typing import Any

import click

from seqfeat.api.job import DryRun, Job
from seqfeat.commands import console
from seqfeat.commands.flags import WARM, StrictCommand, complete_path, flags, given_flags
from seqfeat.errors import UsageError, shown_size
from seqfeat.options.declare import Typed
from seqfeat.options.run import RunOptions
from seqfeat.options.spelling import as_keys_of_a_file

EXAMPLES = """\b
Examples:
  seqfeat run job.toml
  seqfeat run job.toml clicks/day=02 -o features/ --set features.taste.last=20
  seqfeat run job.toml --dry-run
"""


class _JobOfFile(Job):
    """This job's messages name keys, but for those that the command takes as flags."""

    _spell = staticmethod(as_keys_of_a_file)


@click.command(
    cls=StrictCommand,
    common=["output", "settings", "dry_run"],
    epilog=EXAMPLES,
    params=[
        click.Argument(["job_file"], metavar="JOB.toml", shell_complete=complete_path),
        click.Argument(["input"], metavar="[INPUT]...", nargs=-1, shell_complete=complete_path),
        click.Option(
            ["--set", "settings"],
            multiple=True,
            metavar="KEY=VALUE",
            help="Change a key of the job, such as tables.items.path or features.NAME.last; repeatable.",
        ),
        click.Option(["--dry-run"], is_flag=True, help="Check the job, and show its schema and size."),
        *flags(RunOptions, but=["input"]),
        WARM,
        console.DEBUG,
    ],
)
def run(job_file: str, settings: tuple[str, ...], dry_run: bool, warm: bool, **values: Any) -> None:
    """Compute the features of a job file in one pass.

    INPUT and the flags replace the job's keys of the same names.
    """
    if dry_run and warm:
        raise UsageError("--dry-run and --warm both take the place of the run. Give only one.")
    changes: dict[str, Any] = {}
    for setting in settings:
        key, has_value, value = setting.partition("=")
        if not has_value:
            raise UsageError(f"--set {setting!r} has no value. Write KEY=VALUE.")
        changes[key.strip()] = Typed(value)
    changes |= {name: value for name, value in given_flags(values).items() if value != ()}
    job = _JobOfFile.from_file(job_file, changes)
    if dry_run:
        _print_dry_run(job.dry_run())
    elif warm:
        console.warm_and_report(job)
    else:
        console.run_and_report(job)


def _print_dry_run(plan: DryRun) -> None:
    """Print the columns and the size of the output that a job would write."""
    types = [(f.name, str(f.type).replace("element: ", "").replace(" not null", "")) for f in plan.schema]
    click.echo("\n".join(["The job is valid. It would write:", *console.aligned(types, left=2)]))
    if plan.rows is None or plan.bytes is None:
        click.echo("The size is not known until the Arrow input is read.")
    else:
        click.echo(f"{plan.rows:,} rows, about {shown_size(plan.bytes)} before compression.")
    console.print_problem("Warning", *plan.warnings)
