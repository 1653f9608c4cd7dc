"""The command group, and how errors become exit statuses."""

import contextlib
import gc
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

import click

from seqfeat import __version__
from seqfeat.commands import COMMANDS, console, load
from seqfeat.commands.flags import DEBUG
from seqfeat.errors import SeqfeatError, suggestion

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_signals_received: list[int] = []


class _OnDemand(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS and not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"No such command {cmd_name!r}. {suggestion(cmd_name, COMMANDS)}")
        return load(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(
    cls=_OnDemand,
    params=[DEBUG],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="seqfeat %(version)s")
def seqfeat() -> None:
    """Ragged Parquet columns to dense features, on the GPU or the CPU."""


def run(arguments: Sequence[str]) -> int:
    """Runs one command, and gives its exit status."""
    settings = {"debug": False}
    try:
        with seqfeat.make_context("seqfeat", list(arguments), obj=settings) as context:
            seqfeat.invoke(context)
        return 0
    except click.exceptions.Exit as exit_:
        return exit_.exit_code
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (Exception, KeyboardInterrupt) as error:
        # An interrupted library may raise something else on its way out.
        if _signals_received or isinstance(error, KeyboardInterrupt):
            return 128 + next(iter(_signals_received), signal.SIGINT)
        if settings["debug"]:
            traceback.print_exc()
        console.complain("Error", _explain(error))
        return error.exit_status if isinstance(error, SeqfeatError) else 1


def main() -> NoReturn:
    # Nothing here multiplies matrices, and OpenBLAS's idle threads slow the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)  # imports make many objects, and no garbage
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    status = run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, AttributeError):
            stream.flush()
    # Every file is closed by now. Tearing down the interpreter and CUDA would only take time.
    os._exit(status)


def _unwind(number: int, _: object) -> NoReturn:
    """Raises, so that unfinished output is removed on the way out. No second signal may cut that short."""
    for other in _STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    _signals_received.append(number)
    raise KeyboardInterrupt


def _explain(error: Exception) -> str:
    if isinstance(error, SeqfeatError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Lower --memory or --threads."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"unexpected {type(error).__name__}: {error}\n--debug shows where it happened."
