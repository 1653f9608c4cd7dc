"""What every destination provides."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

from seqfeat.errors import UsageError
from seqfeat.storage.files import File, is_within


class Sink:
    """Making one touches nothing. Different parts may be written at once."""

    def check(self) -> None:
        """Refuses what `claim` would, but for another run, and touches nothing."""

    def claim(self) -> None:
        """Keeps other runs out until `release`."""

    def open(self, part: int) -> BinaryIO:
        raise NotImplementedError

    def finish(self, part: int) -> None:
        """Called once all of the part is written."""

    def commit(self) -> None:
        """Shows the finished parts to readers."""

    def release(self) -> None:
        """Removes what is unfinished. Called however far `claim` came."""


def refuse_if_holding(output: File, inputs: Iterable[File]) -> None:
    """On a disk it compares files and not names, so that no link gets around it."""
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
    other = ", or --resume to do only what it lacks" if may_resume else ""
    return UsageError(f"{output} already exists. Pass --overwrite to replace it{other}.")


def busy(output: File) -> UsageError:
    return UsageError(
        f"another run is writing {output}. Only different shards of one job may share an output. "
        "Wait for it, or stop it."
    )
