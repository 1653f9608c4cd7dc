"""A `SpillFolder` is one run's folder for what does not fit in memory. It clears up after dead runs too."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from seqfeat.context import warn
from seqfeat.errors import DataError, SeqfeatError, UsageError, shown_size
from seqfeat.options.run import RunOptions
from seqfeat.output.lease import Lease
from seqfeat.output.output import output_format
from seqfeat.output.record import FOLDER, digest
from seqfeat.output.sink import busy_error
from seqfeat.storage.files import File, absolute, file_at

PREFIX = "_seqfeat-spill."
_LABEL = "spill"


class SpillFolder:
    """This class makes the folder when it is first claimed, and removes it unless the run can be resumed."""

    def __init__(self, options: RunOptions, identify: Callable[[], str]) -> None:
        """`identify` returns a digest of all that the spilled results depend on."""
        assert options.output
        self._options, self._identify = options, identify
        self.is_resumable = output_format(options.output) is None
        output = absolute(file_at(options.output))
        self._owner = f"{PREFIX}{digest(output.resolve(), options.shard)}."
        self._temporary = Path(tempfile.gettempdir(), f"seqfeat-spill-{os.getuid()}")
        # A cluster's workers are sure to share the output folder, and no other.
        default = output / FOLDER if options.cluster else self._temporary
        self.parent = absolute(file_at(options.spill)) if options.spill else default
        self._places = list(dict.fromkeys([self.parent, *[output / FOLDER] * self.is_resumable]))
        self._lease: Lease | None = None
        self.path: File | None = None
        self._has_finished_steps = False
        if options.spill and self.parent.exists() and not self.parent.is_dir():
            raise UsageError(f"--spill {self.parent} is a file, but must name a folder.")

    def claim(self) -> File:
        """Return the folder. The first call makes it, or takes over the one that `--resume` goes on from."""
        from seqfeat.storage.disk_arrays import spill_error

        if self.path is None:
            name = self._owner + (self._identify() if self.is_resumable else os.urandom(8).hex())
            try:
                self._clear(is_thorough=True, spared=name if self._options.resume else None)
                if self.parent == self._temporary:
                    self._make_private()
                    if (wanted := os.environ.get("TMPDIR")) and not os.access(wanted, os.W_OK):
                        warn(f"spilled to {self.parent}, because $TMPDIR, {wanted}, cannot be written.")
                path = self.parent / name
                if not (lease := Lease(path, _LABEL)).take(lambda label: True):
                    raise busy_error(path)
            except OSError as error:
                raise spill_error(self.parent, error) from error
            self.path, self._lease = path, lease
        return self.path

    def keep(self) -> None:
        """Take note that a step is finished, so that the folder is worth keeping after a failure."""
        self._has_finished_steps = True

    def for_arrays(self) -> Path:
        """Return a local folder for `DiskArrays`."""
        return path if isinstance(path := self.claim(), Path) else Path(tempfile.gettempdir())

    def require(self, size: int, what: str) -> None:
        """Raise unless the disk has room for `size` bytes, of which a resumed run may have written some."""
        if isinstance(path := self.claim(), Path):
            free = shutil.disk_usage(path).free + sum(each.stat().st_size for each in path.iterdir())
            if size > free:
                raise SeqfeatError(
                    f"spilling {what} needs about {shown_size(size)} in {self.parent}, which has "
                    f"{shown_size(free)} free. Choose another folder with --spill, or raise --memory."
                )

    def __enter__(self) -> "SpillFolder":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Remove the folder, unless the run has failed for a reason that may pass, and can go on from it."""
        is_wanted = self.is_resumable and bool(self._options.resume or self._options.cluster)
        is_kept = error and not isinstance(error, DataError) and is_wanted and self._has_finished_steps
        if is_kept and isinstance(error, SeqfeatError):
            error.args = (
                f"{error}\n  The finished steps are kept in {self.path}, for --resume to go on from.",
            )
        with contextlib.suppress(OSError):
            if self.path and self._lease:
                self._lease.release() if is_kept else _remove(self.path, self._lease)
            elif not error:
                self._clear(is_thorough=bool(self._options.spill))
            if self.path and self.parent == self._temporary:
                self._temporary.rmdir()

    def _make_private(self) -> None:
        """Make the folder in $TMPDIR, where any other user could have made it first."""
        self._temporary.mkdir(mode=0o700, exist_ok=True)
        if self._temporary.lstat().st_uid != os.getuid():
            raise SeqfeatError(f"{self._temporary} belongs to another user. Choose a folder with --spill.")

    def _clear(self, is_thorough: bool, spared: str | None = None) -> None:
        """Remove the folders of dead runs: those for this output or, if `is_thorough`, for any."""
        for place in self._places:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                for name in [each.name for each in place.iterdir()]:
                    is_spared = name == spared and place == self.parent
                    if name.startswith(PREFIX if is_thorough else self._owner) and not is_spared:
                        _remove_if_dead(place / name)


def _remove_if_dead(folder: File) -> None:
    if isinstance(folder, Path) and folder.is_symlink():
        return
    with contextlib.suppress(OSError):  # it may be another user's
        if (lease := Lease(folder, _LABEL)).take(lambda label: True):
            _remove(folder, lease)


def _remove(folder: File, lease: Lease) -> None:
    """Remove a folder whose lease is held. The records of steps go first, as they vouch for the rest."""
    from seqfeat.spill.steps import is_record
    from seqfeat.spill.store import Store

    try:
        names = [each.name for each in folder.iterdir() if not each.name.startswith("_lease.")]
        with contextlib.suppress(SeqfeatError):
            Store(folder, fsync=False).remove(filter(is_record, names))
            Store(folder, fsync=False).remove(name for name in names if not is_record(name))
    finally:
        lease.release()
