"""A command for each operation. Each makes a job of one feature."""

import functools
from typing import Any

import click

from seqfeat.api.job import Job
from seqfeat.commands import COMMANDS, console
from seqfeat.commands.flags import DEBUG, Strict, flag, flags, given_flags
from seqfeat.options.declare import declared
from seqfeat.options.job import OPERATIONS, FeatureRole
from seqfeat.options.run import RunOptions
from seqfeat.options.table import TableOptions

_ROWS = (
    "INPUT is a Parquet, Arrow, JSON Lines or CSV file, a folder of them, a glob, or '-' for an Arrow stream."
)
_NODES = "INPUT is a table with a row for each node, in any format that --table takes elsewhere."

# For each operation: more than its summary says, and examples.
_HELP = {
    "pool": (
        f"{_ROWS} With --table a column holds ids; without, it holds numbers or vectors.",
        "users.parquet -o out.parquet -c history \\\n"
        "      --table items.parquet --key item_id --reduce mean,max",
        "labels.parquet -o out.parquet --events clicks/ --by user_id --time ts \\\n"
        "      -c item_id --table items.npy --reduce mean --window 7d --half-life 3d",
        "slots/ -o out/ -c 'slot_*' --table emb.npy --cvm keep",
        "users.parquet -o out.npy -c ratings --reduce mean,std --last 20",
    ),
    "embed": (
        f"{_ROWS} An id gives a vector, and a list of ids a list of vectors.",
        "rows.parquet -o out.parquet -c item_id -c history --table items.npy",
        "rows.parquet -o out.npy -c history --table items.npy --last 20 --pad",
    ),
    "arith": (
        f"{_ROWS} Where y is shorter than x, the rest of x is copied.",
        "rows.parquet -o out.parquet --x viewed --y expected --op sub",
    ),
    "graph": (
        _NODES,
        "nodes.parquet -o out.parquet --key paper_id --vector features \\\n"
        "      --edges cites.csv --src citing --dst cited --reduce mean,max --hops 2",
        "x.npy -o sgc.npy --edges edges.parquet \\\n      --self-loops --norm sym --hops 2 --last-hop",
    ),
    "embed-grad": (
        f"{_ROWS} The output has a row for each of the table's.",
        "rows.parquet -o grad.parquet -c ids --grad g --table items.npy",
    ),
    "graph-grad": (
        _NODES,
        "nodes.parquet -o grad.parquet --vector x --grad g \\\n      --edges edges.parquet --reduce max",
    ),
}


def operation(op: str) -> click.Command:
    options, summary, (details, *examples) = OPERATIONS[op], COMMANDS[op][1], _HELP[op]
    table: list[click.Parameter] = [] if options.table_use == "none" else flags(TableOptions)
    if options.table_use in ("optional", "required"):
        table.insert(0, flag(declared(FeatureRole)["table"], required=options.table_use == "required"))
    return Strict(
        op,
        callback=functools.partial(_run, op),
        params=[
            click.Argument(["input"], metavar="INPUT...", nargs=-1, required=True),
            flag(declared(RunOptions)["output"], required=True),
            *flags(options),
            *table,
            *flags(RunOptions, but=["input", "output"]),
            DEBUG,
        ],
        short_help=summary,
        help=f"{summary}\n\n{details}",
        epilog="\b\nExamples:\n" + "\n".join(f"  seqfeat {op} {example}" for example in examples),
    )


def _run(op: str, /, **values: Any) -> None:
    feature = given_flags(values)
    keys = {name: feature.pop(name) for name in declared(RunOptions) if name in feature}
    console.run_and_tell(Job({**keys, "features": [{"op": op, **feature}]}))
