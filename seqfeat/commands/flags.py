"""This module turns declared options into click's flags."""

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import MISSING
from typing import Any

import click
from click.core import ParameterSource

from seqfeat.commands.topics import TopicCommand
from seqfeat.options.declare import Option, declared

WARM = click.Option(
    ["--warm"],
    is_flag=True,
    help="Compile the job's kernels into the kernel cache, and stop. It writes no output.",
)


class StrictCommand(TopicCommand):
    """This command refuses a repeated flag, since `-c a --table x -c b --table y` would ignore table x."""

    _OVERRIDABLE = ("device", "threads", "memory", "gpu_memory")  # which a wrapper script may set first

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the arguments, and fail if a flag that takes one value is given several times."""
        if ctx.resilient_parsing:  # a shell is completing the line
            return super().parse_args(ctx, args)
        try:
            given = self.make_parser(ctx).parse_args(list(args))[2]
        except click.NoSuchOption as error:
            if error.option_name == "--weights" and any(each.name == "edge_value" for each in self.params):
                ctx.fail("No such option '--weights'. A graph takes its weights from --edge-value.")
            raise
        for option, count in Counter(given).items():
            is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if count > 1 and is_single and option.name not in self._OVERRIDABLE:
                ctx.fail(
                    f"{option.opts[-1]} is given {count} times, but it takes one value for the whole run."
                )
        return super().parse_args(ctx, args)


def flag(option: Option, required: bool = False) -> click.Option:
    """Return the flag of an option. Its `Options` class checks the value and supplies the default."""
    default = ",".join(option.default) if isinstance(option.default, tuple) else option.default
    has_default = default not in (None, MISSING, "") and option.kind is not bool
    shown = f"{default:g}" if isinstance(default, float) else default
    return click.Option(
        [*filter(None, [option.short]), option.flag, option.name],
        type=None if option.is_size or option.splits_at_commas or option.kind is bool else option.kind,
        is_flag=option.kind is bool or None,  # with False, click would let the value be left out
        multiple=option.is_repeatable,
        required=required or option.default is MISSING,
        metavar=option.metavar or "|".join(option.choices) or None,
        help=option.help + (f"  [default: {shown}]" if has_default else ""),
        shell_complete=complete_path if option.is_path else functools.partial(_complete_choice, option),
    )


def complete_path(ctx: click.Context, parameter: click.Parameter, begun: str) -> list[Any]:
    """Have the shell complete a file's name."""
    from click.shell_completion import CompletionItem

    return [CompletionItem(begun, type="file")]


def _complete_choice(option: Option, ctx: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    """Return an option's choices that go on from `begun`, which may list others before a comma."""
    before, comma, last = begun.rpartition(",")
    choices = option.choices or [word for word in (option.metavar or "").split("|") if word.islower()]
    return [before + comma + choice for choice in choices if choice.startswith(last)]


def flags(options: type, but: Collection[str] = ()) -> list[click.Parameter]:
    """Return a flag for each option of a class, except those named in `but`."""
    return [flag(option) for name, option in declared(options).items() if name not in but]


def given_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of only those flags that the user gave on the command line."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in values.items() if source(name) is ParameterSource.COMMANDLINE}
