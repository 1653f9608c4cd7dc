"""Messages name options by their flags. This module respells them for a caller who wrote something else."""

import re
from collections.abc import Mapping

from seqfeat.options.declare import declared
from seqfeat.options.job import FeatureRole
from seqfeat.options.operations import OPERATIONS
from seqfeat.options.run import RunOptions
from seqfeat.options.table import TableOptions

# What stands in quotes is the user's own text. An apostrophe inside a word opens no quote.
_QUOTED_OR_FLAG = (
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")|(?<![^\s(])--[a-z][a-z-]*(?![\w/]|\.\w)"""
)


def respelt(message: str, names: Mapping[str, str]) -> str:
    """Return a message with each flag among `names` replaced by its name."""
    return re.sub(_QUOTED_OR_FLAG, lambda found: names.get(found[0], found[0]), message)


def keys_by_flag(with_run: bool = True) -> dict[str, str]:
    """Return the job key of each flag. Python's arguments have the same names."""
    kinds: list[type] = [FeatureRole, TableOptions, *(each.options_class for each in OPERATIONS.values())]
    options = (each for kind in [*kinds, *[RunOptions] * with_run] for each in declared(kind).values())
    return {each.flag: each.name for each in options}


def as_keys(message: str) -> str:
    """Spell a message for a `Job` in Python."""
    return respelt(message, keys_by_flag())


def as_keys_of_a_file(message: str) -> str:
    """Spell a message for `seqfeat run`, which takes the keys at the top of its file as flags too."""
    return respelt(message, keys_by_flag(with_run=False))


def as_arguments(message: str) -> str:
    """Spell a message for a Python function."""
    return respelt(message, keys_by_flag() | {"--op": "op"})
