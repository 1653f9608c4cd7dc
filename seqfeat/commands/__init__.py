"""This package holds the commands. Each is imported only when it is called."""

import click

from seqfeat.options.operations import OPERATIONS, import_object

# The commands that are not operations, each with its module and its summary.
_OTHER_COMMANDS = {
    "run": ("run", "Compute the features of a job file in one pass."),
    "inspect": ("inspect.command", "Show a file's columns, list lengths, ids and vectors."),
    "demo": ("demo", "Run the operations on a small bundled shop."),
    "doctor": ("doctor", "Show versions and devices, and try a kernel on each."),
    "completion": ("completion", "Print the script that sets up tab completion in a shell."),
}


def summaries() -> dict[str, str]:
    """Return the summary of every command by its name, in the order of `seqfeat --help`."""
    of_operations = {name: operation.summary for name, operation in OPERATIONS.items()}
    return of_operations | {name: summary for name, (_, summary) in _OTHER_COMMANDS.items()}


def load_command(name: str) -> click.Command:
    """Import and return the command `name`."""
    if name in OPERATIONS:
        from seqfeat.commands.operations import make_command

        return make_command(OPERATIONS[name])
    command: click.Command = import_object(f"{__name__}.{_OTHER_COMMANDS[name][0]}:{name}")
    return command
