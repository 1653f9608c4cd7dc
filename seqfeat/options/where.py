"""This module parses conditions on rows, which are written `COL OP VALUE`."""

import operator
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from seqfeat.errors import UsageError
from seqfeat.options.declare import option

COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_SPELLINGS = {"==": "=", "<>": "!=", "in": "=", "not in": "!="}
_QUOTED = r"""'[^']*'|"[^"]*"|`[^`]*`"""
_CONDITION = rf"""(?is)\s*({_QUOTED}|[^<>=!]+?)
    (?:\s*(==|!=|<>|<=|>=|[=<>])\s*({_QUOTED}|[^<>=!'"\s].*?)
    |\s+((?:not\ )?in)\b\s*(\S.*?)|\s+(is\ (?:not\ )?null))\s*"""
_SECOND_CONDITION = r"(?i)\s(and|or|&&?|\|\|?)\s.*[=<>]"


class Literal(NamedTuple):
    """A `Literal` is a value in a condition, without any quotes that it was written in."""

    text: str
    is_quoted: bool


class Condition(NamedTuple):
    """A `Condition` is one parsed test of a column. It keeps its flag and its text for messages."""

    flag: str
    typed: str
    column: str
    operator: str  # one of COMPARISONS, "is null" or "is not null"
    values: tuple[Literal, ...]  # `=` holds for any of several, and `!=` for all


def where_option(what: str) -> Any:
    help = f"Use only the {what} for which this holds, such as 'day >= 10'; repeatable."
    return option(help, "'COL OP VALUE'", ())


def _parse_condition(typed: str, flag: str) -> Condition:
    """Parse one condition, or raise if it is malformed or holds several."""
    found = re.fullmatch(_CONDITION, typed, re.VERBOSE)
    if not found:
        raise UsageError(
            f"{flag} {typed!r} is not COL OP VALUE, 'COL is null' or 'COL is not null'. OP is =, !=, <, <=, "
            ">, >=, 'in' or 'not in'. Quote the whole condition for the shell."
        )
    column, comparison, value, membership, members, nullness = found.groups()
    if nullness:
        return Condition(flag, typed, _literal(column).text, nullness.lower(), ())
    members = re.sub(r"^[(\[](.*)[)\]]$", r"\1", members or "")
    values = [value] if value else re.findall(rf"\s*({_QUOTED}|[^,\s][^,]*)", members)
    literals = tuple(map(_literal, values))
    if any(not each.is_quoted and re.search(_SECOND_CONDITION, each.text) for each in literals):
        raise UsageError(f"{flag} {typed!r} holds several conditions. Repeat {flag}, or use COL in A,B.")
    if not literals:
        raise UsageError(f"{flag} {typed!r} lists no value.")
    spelt = (comparison or membership).lower()
    return Condition(flag, typed, _literal(column).text, _SPELLINGS.get(spelt, spelt), literals)


def conditions(typed: Sequence[str], flag: str) -> list[Condition]:
    """Parse the conditions that were given with `flag`."""
    return [_parse_condition(each, flag) for each in typed]


def _literal(text: str) -> Literal:
    is_quoted = bool(re.fullmatch(_QUOTED, text.strip()))
    return Literal(text.strip()[1:-1] if is_quoted else text.strip(), is_quoted)
