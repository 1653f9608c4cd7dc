"""`seqfeat demo`."""

import contextlib
import shlex
import tempfile
from pathlib import Path

import click

from seqfeat.bundled import bundled
from seqfeat.commands import console, options
from seqfeat.commands.pool import pool

ROWS_SHOWN = 4

STEPS = {
    "Each user's taste: the mean of the items that they viewed. The four values stand for outdoor,\n"
    "kitchen, books and toys, so the largest tends to be the user's favourite.": (
        "samples/users.parquet -o taste.parquet -c history --table samples/items.parquet --key item_id "
        "--reduce mean --count --keep user_id --keep favourite"
    ),
    "The same over the last five items only, weighted by the seconds spent on each.": (
        "samples/users.parquet -o recent.parquet -c history --table samples/items.parquet --key item_id "
        "--reduce mean --last 5 --weights seconds --name recent --keep user_id --keep favourite"
    ),
    "Without a table, a column's own numbers are pooled.": (
        "samples/users.parquet -o seconds.parquet -c seconds --reduce mean,max,std --empty nan --keep user_id"
    ),
    "Click prediction: every slot in one pass. The table's rows begin with shows and clicks, which CVM\n"
    "turns into log shows and the log click rate.": (
        "samples/impressions.parquet -o slots.parquet -c 'slot_*' --table samples/slot_table.npy --cvm keep "
        "--keep clicked"
    ),
}


@click.command()
@options.device
@options.debug
def demo(device: str) -> None:
    """Run the operations on a small bundled shop."""
    click.echo(
        console.printable(f"The samples are in {bundled('samples')}. Results go to a temporary folder.")
    )
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("samples").symlink_to(bundled("samples"))
        for explanation, command in STEPS.items():
            command += "" if device == "auto" else f" --device {shlex.quote(device)}"
            click.echo(
                f"\n{explanation}\n\n" + click.style(_wrapped(f"$ seqfeat pool {command}"), bold=True) + "\n"
            )
            arguments = shlex.split(command)
            pool.main([*arguments, "--quiet"], standalone_mode=False)
            click.echo(_first_rows(arguments[arguments.index("-o") + 1]))


def _wrapped(command: str, width: int = 92) -> str:
    first, *flags = command.split(" -")
    lines = [first]
    for flag in flags:
        if len(lines[-1]) + len(flag) > width:
            lines.append("   ")
        lines[-1] += f" -{flag}"
    return " \\\n".join(lines)


def _first_rows(path: str) -> str:
    import pyarrow.parquet as pq

    def shown(value: object) -> str:
        if isinstance(value, list):
            return "[" + " ".join(f"{number:5.2f}" for number in value) + "]"
        return f"{value:.2f}" if isinstance(value, float) else str(value)

    table = pq.ParquetFile(path).read()
    rows = [[shown(value) for value in row.values()] for row in table.slice(0, ROWS_SHOWN).to_pylist()]
    return "\n".join([*console.aligned([table.column_names, *rows]), f"  ... {table.num_rows} rows"])
