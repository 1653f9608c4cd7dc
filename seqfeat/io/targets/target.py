"""What every destination provides."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, Protocol

from seqfeat.errors import UsageError

TEMPORARY_PREFIX = ".seqfeat-"


class Target(Protocol):
    """Making one checks that it may be written, and touches nothing."""

    def open(self, part: int) -> BinaryIO: ...

    def commit(self) -> None:
        """Called once every opened file is closed."""

    def discard(self) -> None:
        """Removes whatever was not committed."""


def temporary_in(folder: Path) -> Path:
    """A hidden name, which readers of the folder pass over."""
    return folder / f"{TEMPORARY_PREFIX}{os.urandom(6).hex()}.tmp"


def refuse_if_holding(output: Path, inputs: Iterable[Path]) -> None:
    """Compares files and not names, so that no link gets around it."""
    if not output.exists():
        return
    inputs = [file for file in inputs if file.exists()]
    for file in inputs:
        if file.samefile(output):
            raise UsageError(f"{output} is also an input, which is never overwritten. Write somewhere else.")
    if output.is_dir():
        for file in inputs:
            if any(
                map(output.samefile, {*file.parent.resolve().parents, file.parent, *file.resolve().parents})
            ):
                raise UsageError(f"{output} holds the input {file}. Write to another folder.")


def already_there(output: Path) -> UsageError:
    return UsageError(f"{output} already exists. Pass --overwrite to replace it.")
