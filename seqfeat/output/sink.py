"""This module defines what every sink provides, and the errors that sinks share."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from seqfeat.errors import UsageError
from seqfeat.storage.files import File, is_within


class Sink:
    """A sink is where an output's files go. Making one touches nothing, and parts may be written at once."""

    def check(self) -> None:
        """Raise what `claim` would, without touching anything or looking for other runs."""

    def claim(self) -> None:
        """Keep other runs out until `release`."""

    def open(self, part: int) -> BinaryIO:
        raise NotImplementedError

    def finish(self, part: int) -> None:
        """Take note that all of a part is written."""

    def commit(self) -> None:
        """Show the finished parts to readers."""

    def release(self) -> None:
        """Remove what is unfinished. This is called even if `claim` failed."""


def refuse_overwriting_inputs(output: File, inputs: Iterable[File]) -> None:
    """Raise if `output` is one of the inputs or holds one, even by way of a link."""
    inputs = [file for file in inputs if type(file) is type(output)]
    if not output.exists():
        return
    for file in inputs:
        if _is_same(file, output):
            raise UsageError(f"{output} is also an input, which is never overwritten. Write somewhere else.")
    for file in inputs if output.is_dir() else ():
        folders = {*file.parent.resolve().parents, file.parent, *file.resolve().parents}
        if is_within(file, output) or any(_is_same(folder, output) for folder in folders):
            raise UsageError(f"{output} holds the input {file}. Write to another folder.")


def _is_same(one: File, other: File) -> bool:
    if isinstance(one, Path) and isinstance(other, Path):
        return one.exists() and one.samefile(other)
    return one == other


def already_there(output: File, may_resume: bool = False) -> UsageError:
    other = ", or --resume to compute only what it lacks" if may_resume else ""
    return UsageError(f"{output} already exists. Pass --overwrite to replace it{other}.")


def busy(output: File) -> UsageError:
    return UsageError(
        f"another run is writing {output}. Only different shards of one job may share an output. "
        "Wait for it, or stop it."
    )
