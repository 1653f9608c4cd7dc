"""Which columns of an edge list are the senders and the receivers."""

import re
from collections.abc import Callable, Sequence

from seqfeat.data.names import PANDAS_INDEX, match_one
from seqfeat.errors import UsageError, listed
from seqfeat.options.graph import EdgeOptions

_SENDER_WORDS = {"src", "source", "from", "sender"}
_RECEIVER_WORDS = {"dst", "dest", "destination", "target", "to", "receiver"}
_VALUE_WORDS = {"w", "weight", "weights", "value", "score", "rating", "count"}


def choose_ends(
    options: EdgeOptions, file: str, names: Sequence[str], could_be_end: Callable[[str], bool]
) -> tuple[str, str]:
    """Those that are named, else those called src and dst, else the only ones that could be."""
    chosen = {
        end: match_one(given, names, f"--{end}", file)
        for end, given in (("src", options.src), ("dst", options.dst))
        if given is not None
    }
    chosen |= {end: end for end in ("src", "dst") if end in names and end not in {*chosen, *chosen.values()}}
    if missing := [end for end in ("src", "dst") if end not in chosen]:
        rest = [name for name in names if name not in chosen.values()]
        if len(rest) > len(missing):
            rest = [name for name in rest if name != PANDAS_INDEX and could_be_end(name)]
        if len(rest) != len(missing):
            flags = " and ".join(f"--{end}" for end in missing)
            raise UsageError(f"{file} has the columns {listed(names)}. Say which to use with {flags}.")
        chosen |= dict(zip(missing, sorted(rest, key=_leaning), strict=True))
    if chosen["src"] == chosen["dst"]:
        raise UsageError(f"--src and --dst both name {chosen['src']!r}.")
    return chosen["src"], chosen["dst"]


def _leaning(name: str) -> int:
    """Columns such as `target, source` are not taken in their order."""
    return bool(_words(name) & _RECEIVER_WORDS) - bool(_words(name) & _SENDER_WORDS)


def is_named_as_end(name: str) -> bool:
    return bool(_words(name) & (_SENDER_WORDS | _RECEIVER_WORDS))


def is_named_as_value(name: str) -> bool:
    return bool(_words(name) & _VALUE_WORDS)


def _words(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)}
