"""The commands. Each is imported when it is called, so that none slows another's start."""

import importlib

import click

# For each: its module, and what it does.
COMMANDS = {
    "pool": ("operations", "Pool each row's sequence into dense vectors."),
    "embed": ("operations", "Look up the vector of each id."),
    "arith": ("operations", "Add, subtract or multiply two sequences, position by position."),
    "graph": ("operations", "Send vectors along edges, and reduce them at the receivers."),
    "embed-grad": ("operations", "The gradient of embed, for the table."),
    "graph-grad": ("operations", "The gradient of one graph hop, for the nodes and the edges."),
    "run": ("run", "Compute the features of a job file in one pass."),
    "inspect": ("inspect.command", "Show a file's columns, list lengths, ids and vectors."),
    "demo": ("demo", "Run the operations on a small bundled shop."),
    "doctor": ("doctor", "Show versions and devices, and try a kernel on each."),
}


def load(name: str) -> click.Command:
    home = COMMANDS[name][0]
    module = importlib.import_module(f"{__name__}.{home}")
    found: click.Command = module.operation(name) if home == "operations" else getattr(module, name)
    return found
