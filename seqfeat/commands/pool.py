"""`seqfeat pool`."""

import time
from dataclasses import fields
from typing import Any

import click

from seqfeat.commands import console, options
from seqfeat.errors import UsageError

EXAMPLES = """\b
Examples:
  seqfeat pool users.parquet -o out.parquet -c history \\
      --table items.parquet --key item_id --reduce mean,max
  seqfeat pool slots/ -o out/ -c 'slot_*' --table emb.npy --cvm keep
  seqfeat pool users.parquet -o out.npy -c ratings --reduce mean,std --last 20
"""


@click.command(cls=options.Strict, epilog=EXAMPLES, short_help="Pool each row's sequence into dense vectors.")
@options.files
@click.option(
    "-c",
    "--column",
    multiple=True,
    required=True,
    metavar="COL",
    help="A column to pool; repeatable, globs, dotted paths into structs.",
)
@click.option(
    "--reduce",
    multiple=True,
    default=["sum"],
    show_default=True,
    metavar="A,B,...",
    help="Any of sum, mean, sqrt, max, min, first, last, std.",
)
@options.table
@click.option(
    "--unknown",
    type=click.Choice(["skip", "zero", "error"]),
    default="skip",
    show_default=True,
    help="What becomes of an id that the table lacks.",
)
@click.option(
    "--dim", type=click.IntRange(1, 1 << 24), metavar="D", help="Without a table: the vectors' width."
)
@click.option("--weights", metavar="COL", help="A parallel list of weights.")
@click.option("--last", type=click.IntRange(min=1), metavar="N", help="Only each sequence's last N entries.")
@click.option("--count", is_flag=True, help="Add {column}_count: how many entries were pooled.")
@click.option("--empty", default=0.0, metavar="V", help="The result where nothing was pooled.  [default: 0]")
@click.option("--pad-value", type=float, metavar="V", help="Start every row's sum from V.")
@click.option(
    "--cvm",
    type=click.Choice(["keep", "drop"]),
    help="The sum begins with shows and clicks: take their logarithms, or drop them.",
)
@click.option(
    "--cvm-offset",
    type=click.IntRange(min=0),
    metavar="K",
    help="How many values --cvm drop drops.  [default: 2]",
)
@options.result
@options.run
def pool(quiet: bool, **flags: Any) -> None:
    """Pool each row's sequence into dense vectors.

    INPUT is a Parquet or Arrow file, a folder of them, a glob, or '-' for an Arrow stream. With --table a
    column holds ids; without, it holds numbers or vectors.
    """
    started = time.perf_counter()
    from seqfeat.io.tables import TableSource
    from seqfeat.job.plan import Job
    from seqfeat.job.run import run_job
    from seqfeat.ops.pool_options import PoolOptions

    def take(kind: type[Any]) -> dict[str, Any]:
        given = {field.name: flags.pop(field.name, None) for field in fields(kind)}
        return {name: value for name, value in given.items() if value not in (None, ())}

    table_flags = take(TableSource)
    if flags["table"] is not None:
        flags["table"] = TableSource(flags["table"], **table_flags)
    elif table_flags:
        raise UsageError(f"--{next(iter(table_flags)).replace('_', '-')} needs --table.")
    flags["reduce"] = tuple(name.strip() for names in flags["reduce"] for name in names.split(","))
    feature = PoolOptions(**take(PoolOptions))
    with console.progress(quiet) as on_progress:
        report = run_job(Job(feature=feature, **flags), on_progress, started)
    if not quiet:
        console.print_summary(report)
    for warning in report.warnings:
        console.complain("Warning", warning)
