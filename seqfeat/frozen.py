"""`Frozen` is the base of the package's dataclasses whose fields never change."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Frozen:
    """Every subclass becomes a dataclass that is compared and hashed by value, unless it says `eq=False`.

    `dataclass(frozen=True)` compiles six methods for each class, which would add a tenth to a small job's
    time. Here only `__init__` is compiled, and it is the type checker that forbids assigning to a field.
    """

    def __init_subclass__(cls, eq: bool = True, kw_only: bool = False) -> None:
        super().__init_subclass__()
        dataclass(cls, repr=False, eq=False, kw_only=kw_only)
        if not eq:
            cls.__eq__, cls.__hash__ = object.__eq__, object.__hash__  # type: ignore[method-assign]

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        names = _names(self, "compare")
        return [getattr(self, name) for name in names] == [getattr(other, name) for name in names]

    def __hash__(self) -> int:
        return hash(tuple([getattr(self, name) for name in _names(self, "hash")]))

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in _names(self, "repr"))
        return f"{type(self).__qualname__}({', '.join(shown)})"


def _names(instance: Any, use: Literal["compare", "hash", "repr"]) -> list[str]:
    """Return the names of the fields that have a use. As in any dataclass, `hash=None` follows `compare`."""
    flags = ((each, getattr(each, use)) for each in fields(instance))
    return [each.name for each, flag in flags if (each.compare if flag is None else flag)]
