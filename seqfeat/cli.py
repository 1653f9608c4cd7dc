"""This module runs the command line, and turns errors and signals into exit statuses."""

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
from seqfeat.commands import completion, console, load_command, summaries
from seqfeat.errors import SeqfeatError, suggestion

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_signals_received: list[int] = []


class _LazyGroup(click.Group):
    """This group imports a command only when it is called, so that no command slows the start of another."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(summaries())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        known = summaries()
        if cmd_name not in known and not ctx.resilient_parsing and not cmd_name.startswith("-"):
            ctx.fail(f"No such command {cmd_name!r}. {suggestion(cmd_name, known)}")
        return load_command(cmd_name) if cmd_name in known else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(summaries().items()))


@click.group(cls=_LazyGroup, params=[console.DEBUG], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="seqfeat %(version)s")
def seqfeat() -> None:
    """Turn ragged Parquet columns into dense features, on the GPU or the CPU."""


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    settings = {"debug": False}
    if instruction := os.environ.get(completion.VARIABLE):
        from click.shell_completion import shell_complete

        return shell_complete(seqfeat, {"obj": settings}, "seqfeat", completion.VARIABLE, instruction)
    try:
        with seqfeat.make_context("seqfeat", list(arguments), obj=settings) as context:
            seqfeat.invoke(context)
        return 0
    except click.exceptions.Exit as exit_:
        return exit_.exit_code
    except click.ClickException as error:
        with contextlib.suppress(OSError):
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
        console.print_problem("Error", _explain(error))
        return error.exit_status if isinstance(error, SeqfeatError) else 1


def main() -> NoReturn:
    """Run the command in `sys.argv`, and end the process with its exit status."""
    _fill_closed_streams()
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


def _fill_closed_streams() -> None:
    """Open /dev/null as each standard stream that is closed, or the next file would take its number."""
    for name, mode in (("stdin", "r"), ("stdout", "r"), ("stderr", "w")):  # writing results must still fail
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115


def _unwind(number: int, _: object) -> NoReturn:
    """Raise on a stop signal, so that unfinished output is removed. Later signals are ignored meanwhile."""
    for other in _STOP_SIGNALS:
        signal.signal(other, signal.SIG_IGN)
    _signals_received.append(number)
    raise KeyboardInterrupt


def _explain(error: Exception) -> str:
    """Return the message to show for an error."""
    if isinstance(error, SeqfeatError):
        return str(error)
    if isinstance(error, MemoryError):
        return "out of memory. Lower --memory or --threads."
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return f"unexpected {type(error).__name__}: {error}\n  --debug shows where it happened."
