"""This module defines how an option is declared, and checks the values that a user gives for it."""

import functools
import inspect
import numbers
import os
import re
import typing
from collections.abc import Callable, Mapping
from dataclasses import MISSING, field, fields
from types import UnionType
from typing import Any

from seqfeat.errors import UsageError, listed, suggestion
from seqfeat.frozen import Frozen

_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": 1 << 30, "T": 1 << 40}
_MAX_SIZE = 1 << 63
SECOND = 10**9
NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
NANOSECONDS |= {"d": 24 * NANOSECONDS["h"], "w": 7 * 24 * NANOSECONDS["h"]}
_KIND_NAMES = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


class Typed(str):
    """A `Typed` is text from the command line, which is parsed as the type that its option takes."""


class InMemory(str):
    """An `InMemory` stands where a path would. It is the name that messages give its `value`.

    That is an Arrow table, or a `Table`. Two are equal only if they hold the very same one.
    """

    value: Any

    def __eq__(self, other: object) -> bool:
        return isinstance(other, InMemory) and other.value is self.value

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return id(self.value)


def in_memory(name: str, value: Any) -> InMemory:
    path = InMemory(name)
    path.value = value
    return path


class Option(Frozen, kw_only=True):
    """An `Option` describes one setting: its flag, its type, its default and the values that it allows."""

    name: str
    flag: str
    kind: type
    is_repeatable: bool
    default: Any  # MISSING where it is required
    help: str
    metavar: str | None = None
    short: str | None = None
    choices: tuple[str, ...] = ()
    noun: str | None = None  # what one of the choices is called
    hints: Mapping[str, str] = field(default_factory=dict)  # for wrong choices that another flag serves
    min_value: int | None = None
    max_value: int | None = None
    is_path: bool = False
    takes_frames: bool = False  # in place of a path
    is_size: bool = False
    is_duration: bool = False
    parse: Callable[[str, str], str] | None = None  # checks and converts text, given the flag and the text
    splits_at_commas: bool = False  # an option with choices always does
    takes_numbers: bool = False  # beside text, and holds them as text
    affects_results: bool = True  # if so, --resume refuses a folder that was written with another value

    def checked(self, value: Any) -> Any:
        """Return `value` converted to the option's type, or raise if it is not allowed."""
        if value is None and self.default is not MISSING:
            return self.default
        if not self.is_repeatable:
            return self._checked_one(value)
        if isinstance(value, Typed) and value.startswith("["):
            value = from_toml(value)
            if isinstance(value, str):  # [mean, max], which a shell has left without quotes
                value = [name.strip() for name in value.strip("[]").split(",")]
        values = list(value) if isinstance(value, list | tuple) else [value]
        values = list(map(_duration_text, values)) if self.is_duration else values
        if (self.choices or self.splits_at_commas) and all(isinstance(each, str) for each in values):
            values = [name.strip() for names in values for name in names.split(",")]
            values = values if self.kind is str else list(map(_as_number, values))
        if not values and self.default not in ((), None):
            raise UsageError(f"{self.flag} is empty.")
        return tuple(map(self._checked_one, values))

    def _checked_one(self, value: Any) -> Any:
        """Convert and check a single value, or one entry of a repeatable option."""
        if self.is_size:
            return self._parse_size(value)
        if isinstance(value, InMemory):
            if not self.takes_frames:
                raise UsageError(f"{self.flag} cannot be a data frame or a Table.")
            return value
        if isinstance(value, Typed):
            value = str(value) if self.kind is str else from_toml(value)
        if self.is_path and isinstance(value, os.PathLike):
            value = os.fspath(value)
        if isinstance(value, bool) and self.choices == ("yes", "no"):
            value = "yes" if value else "no"
        if self.name == "dtype":
            value = getattr(value, "__name__", None) or str(value)  # np.float16, or its dtype
        if self.takes_numbers and isinstance(value, numbers.Real):
            value = str(value).lower()
        if self.is_duration:
            value = _duration_text(value)
        wanted = {int: numbers.Integral, float: numbers.Real}.get(self.kind, self.kind)
        if not isinstance(value, wanted) or isinstance(value, bool) != (self.kind is bool):
            raise UsageError(f"{self.flag} must be {_KIND_NAMES[self.kind]}, not {value!r}.")
        value = self.kind(value)
        if self.choices and value not in self.choices:
            if self.noun:
                hint = self.hints.get(value) or suggestion(value, self.choices)
                raise UsageError(f"{self.flag} {value!r} is not {self.noun}. {hint}")
            raise UsageError(f"{self.flag} {value!r} is not one of {listed(self.choices)}.")
        if self.min_value is not None and value < self.min_value:
            raise UsageError(f"{self.flag} must be at least {self.min_value}, not {value}.")
        if self.max_value is not None and value > self.max_value:
            raise UsageError(f"{self.flag} must be at most {self.max_value}, not {value}.")
        return self.parse(self.flag, value) if self.parse else value

    def _parse_size(self, value: Any) -> int:
        """Return the number of bytes in a size such as 512MB."""
        found = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) *(?:([KMGT])I?)?B?", str(value).strip().upper())
        exact = float(found[1]) * _UNITS[found[2] or ""] if found else 0
        if exact > _MAX_SIZE:
            raise UsageError(f"{self.flag} is over the limit of {_MAX_SIZE >> 40}TB.")
        if (size := int(exact)) < 1024:
            raise UsageError(f"{self.flag} {value!r} is not a size of at least 1KB, such as 512MB or 4GB.")
        if isinstance(value, str) and value.strip().isdigit() and size < _UNITS["M"]:
            raise UsageError(f"{self.flag} {value} has no unit, so it means bytes. Add one, as in {value}MB.")
        return size


def _duration_text(value: Any) -> str:
    """Return a timedelta of Python, pandas or NumPy in the largest unit that divides it, such as 36h."""
    if hasattr(value, "total_seconds") and hasattr(value, "days"):
        microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
        count = microseconds * 1000 + getattr(value, "nanoseconds", 0)
    elif type(value).__name__ == "timedelta64" and not re.search("NaT|year|month|generic", str(value)):
        count = int(value.astype("m8[ns]").astype(int))
    else:
        return str(value)
    unit = next(unit for unit in reversed(NANOSECONDS) if unit != "w" and count % NANOSECONDS[unit] == 0)
    return f"{count // NANOSECONDS[unit]}{unit}"


def _as_number(text: str) -> float | str:
    """Return the number that `text` spells, or else the text itself."""
    try:
        return float(text)
    except ValueError:
        return text


def option(help: str, metavar: str | None = None, default: Any = None, **details: Any) -> Any:
    """Declare a field of an `Options` class. Its annotation sets the type, and `details` go to `Option`."""
    return field(default=default, metadata={"help": help, "metavar": metavar, **details})


def required(help: str, metavar: str | None = None, **details: Any) -> Any:
    """Declare an option that has no default."""
    return option(help, metavar, MISSING, **details)


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Options(Frozen):
    """An `Options` holds checked values. Every subclass becomes a frozen, keyword-only dataclass.

    A field's name is its key in a job file and, with `-` for `_`, its flag.
    """

    def __init_subclass__(cls) -> None:
        super().__init_subclass__(kw_only=True)

    def __post_init__(self) -> None:
        for each in declared(type(self)).values():
            object.__setattr__(self, each.name, each.checked(getattr(self, each.name)))
        self.check()

    def check(self) -> None:
        """Raise if the options do not go together."""


def declared(options: type) -> dict[str, Option]:
    """Return the options of a class by name, with its own before those that it inherits."""
    return _read_declarations(options)


@functools.cache
def _read_declarations(options: Any) -> dict[str, Option]:
    """Make an `Option` of each field of a class, from its annotation and its metadata."""
    by_name = {each.name: each for each in fields(options)}
    found = {}
    for name in dict.fromkeys(name for base in options.__mro__ for name in inspect.get_annotations(base)):
        if each := by_name.get(name):
            plain = typing.get_args(each.type)[0] if isinstance(each.type, UnionType) else each.type
            found[name] = Option(
                name=name,
                kind=(typing.get_args(plain) or (plain,))[0],
                is_repeatable=typing.get_origin(plain) is tuple,
                default=each.default,
                **{"flag": "--" + name.replace("_", "-"), **each.metadata},
            )
    return found


def from_toml(text: str) -> Any:
    """Parse `text` as a TOML value. Return it as plain text if it is not one."""
    import tomllib

    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return str(text)
