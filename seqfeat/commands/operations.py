"""This module makes the command of an operation, which runs a job of one feature."""

from typing import Any

import click

from seqfeat.api.job import Job
from seqfeat.commands import console
from seqfeat.commands.flags import WARM, StrictCommand, complete_path, flag, flags, given_flags
from seqfeat.options.declare import declared
from seqfeat.options.job import FeatureRole
from seqfeat.options.operations import Operation
from seqfeat.options.run import RunOptions
from seqfeat.options.table import TableOptions


class _JobOfFlags(Job):
    """This job's messages keep their flags."""

    _spell = staticmethod(str)


def make_command(operation: Operation) -> click.Command:
    """Return the command of an operation, with flags for its own options, its table and the run."""
    name, options = operation.name, operation.options_class

    def run(warm: bool, **values: Any) -> None:
        feature = given_flags(values)
        keys = {key: feature.pop(key) for key in declared(RunOptions) if key in feature}
        job = _JobOfFlags({**keys, "features": [{"op": name, **feature}]})
        (console.warm_and_report if warm else console.run_and_report)(job)

    without_times = [] if "time" in declared(options) else ["table_time"]
    only_for_lookups = ["hash", "quantized"] if options.table_use == "input" else []
    table = [] if options.table_use == "none" else flags(TableOptions, but=without_times + only_for_lookups)
    if options.table_use in ("optional", "required"):
        table.insert(0, flag(declared(FeatureRole)["table"], required=options.table_use == "required"))
    inputs = click.Argument(
        ["input"], metavar="INPUT...", nargs=-1, required=True, shell_complete=complete_path
    )
    output = flag(declared(RunOptions)["output"], required=True)
    of_run = flags(RunOptions, but=["input", "output"])
    return StrictCommand(
        name,
        callback=run,
        params=[inputs, output, *flags(options), *table, *of_run, WARM, console.DEBUG],
        common=["output", *operation.common],
        short_help=operation.summary,
        help=f"{operation.summary}\n\n{operation.details}",
        epilog="\b\nExamples:\n" + "\n".join(f"  seqfeat {name} {each}" for each in operation.examples),
    )
