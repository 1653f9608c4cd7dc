"""Flags that commands share."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])
_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}


class Strict(click.Command):
    """Refuses a repeated flag: `-c a --table x -c b --table y` would use only the last table."""

    _OVERRIDABLE = ("device", "threads", "memory")  # which a wrapper script may set first

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if count > 1 and is_single and option.name not in self._OVERRIDABLE:
                ctx.fail(
                    f"{option.opts[-1]} is given {count} times, but one value serves all columns of a run."
                )
        return super().parse_args(ctx, args)


def together(*decorators: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _size(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])I?)?B?", text.strip().upper())
    if not found or (size := int(float(found[1]) * _UNITS[found[2] or ""])) < 1024:
        raise click.BadParameter(f"{text!r} is not a size of at least 1KB, such as 512MB or 4GB.")
    return size


def _remember_debug(context: click.Context, parameter: click.Parameter, is_set: bool) -> None:
    if is_set:
        context.ensure_object(dict)["debug"] = True


debug = click.option(
    "--debug",
    is_flag=True,
    expose_value=False,
    callback=_remember_debug,
    help="Show a traceback with an error.",
)

device = click.option(
    "--device",
    default="auto",
    show_default=True,
    metavar="auto|cpu|cuda|cuda:N",
    help="auto takes a GPU where the job is large enough to repay starting it. cuda never falls back.",
)

files = together(
    click.argument("inputs", metavar="INPUT...", nargs=-1, required=True),
    click.option(
        "-o",
        "--output",
        required=True,
        metavar="OUTPUT",
        help="A .parquet, .arrow or .npy file, '-' for an Arrow stream, or else a folder of Parquet parts.",
    ),
)

table = together(
    click.option(
        "--table", metavar="PATH", help="The vectors that ids stand for: .npy, safetensors, Parquet or Arrow."
    ),
    click.option("--key", metavar="COL", help="The table's column of ids; 'none' if an id is a row number."),
    click.option(
        "--vector",
        multiple=True,
        metavar="COL",
        help="The table's column of vectors. Repeat it, or use a glob, for one column per dimension.",
    ),
    click.option("--tensor", metavar="NAME", help="Which tensor of a safetensors file."),
    click.option("--normalize", type=click.Choice(["l1", "l2"]), help="Scale the table's rows to length 1."),
    click.option(
        "--start-index", type=int, metavar="N", help="The id of the table's first row.  [default: 0]"
    ),
    click.option("--padding-idx", type=int, metavar="P", help="Skip the id that equals P + the start index."),
)

result = together(
    click.option(
        "--name",
        metavar="NAME",
        help="The result's name, or with several results their stem. May hold {column}.",
    ),
    click.option(
        "--dtype",
        type=click.Choice(["float16", "float32", "float64"]),
        help="The results' type.  [default: float64 for float64 values, else float32]",
    ),
)

run = together(
    click.option(
        "--keep",
        multiple=True,
        metavar="COL",
        help="Input columns to carry over; repeatable, globs.  [default: all but the lists that are read]",
    ),
    click.option(
        "--drop", multiple=True, metavar="COL", help="Input columns not to carry over; repeatable, globs."
    ),
    click.option(
        "--compression",
        type=click.Choice(["none", "snappy", "zstd"]),
        default="none",
        show_default=True,
        help="For the result columns.",
    ),
    click.option(
        "--overwrite", is_flag=True, help="Replace an existing output, once the new one is complete."
    ),
    device,
    click.option(
        "--threads", type=click.IntRange(1, 1024), metavar="N", help="[default: the cores available]"
    ),
    click.option(
        "--memory", callback=_size, metavar="SIZE", help="Memory for the rows in flight, such as 512MB."
    ),
    click.option("--report", metavar="FILE.json", help="Write the run's summary for machines."),
    click.option("--quiet", is_flag=True, help="No progress bar or summary. Warnings and errors still show."),
    debug,
)
