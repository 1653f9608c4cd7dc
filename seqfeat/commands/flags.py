"""Declared options as click's flags."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import MISSING
from typing import Any

import click
from click.core import ParameterSource

from seqfeat.options.declare import Option, declared


class Strict(click.Command):
    """Refuses a repeated flag: `-c a --table x -c b --table y` would use only the last table."""

    _OVERRIDABLE = ("device", "threads", "memory", "gpu_memory")  # which a wrapper script may set first

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            is_single = isinstance(option, click.Option) and not (option.multiple or option.is_flag)
            if count > 1 and is_single and option.name not in self._OVERRIDABLE:
                ctx.fail(f"{option.opts[-1]} is given {count} times, but one value serves the whole run.")
        return super().parse_args(ctx, args)


def flag(option: Option, required: bool = False) -> click.Option:
    """Its value is checked and given its default where a job file's is."""
    default = ",".join(option.default) if isinstance(option.default, tuple) else option.default
    has_default = default not in (None, MISSING, "") and option.kind is not bool
    shown = f"{default:g}" if isinstance(default, float) else default
    return click.Option(
        [*filter(None, [option.short]), option.flag, option.name],
        type=None if option.is_size or option.kind is bool else option.kind,
        is_flag=option.kind is bool or None,  # with False, click would let the value be left out
        multiple=option.is_repeatable,
        required=required or option.default is MISSING,
        metavar=option.metavar or "|".join(option.choices) or None,
        help=option.help + (f"  [default: {shown}]" if has_default else ""),
    )


def flags(options: type, required: Collection[str] = (), but: Collection[str] = ()) -> list[click.Parameter]:
    return [flag(option, name in required) for name, option in declared(options).items() if name not in but]


def given_flags(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the running command's flags that were given."""
    source = click.get_current_context().get_parameter_source
    return {name: value for name, value in values.items() if source(name) is ParameterSource.COMMANDLINE}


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
