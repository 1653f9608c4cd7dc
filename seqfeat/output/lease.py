"""This module stops two runs from writing one output, on a disk or in an object store that has no locks.

A run writes an empty file that names it, and only then looks for the others'. So of two that start together,
at least one sees the other. A lease shows that its run is alive by a lock, which dies with the process, or
where there are no locks by being written again every few seconds.
"""

import contextlib
import fcntl
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

from seqfeat.storage.files import File

_PREFIX = "_lease."
SECONDS_BETWEEN_BEATS = 2.0
SECONDS_UNTIL_DEAD = 20.0
_TRIES = 3


class Lease:
    """A lease is one run's claim on a folder. Its label, which has no dot, tells others what it is doing."""

    def __init__(self, folder: File, label: str) -> None:
        self._folder, self._label = folder, label
        self._file: File | None = None
        self._sign_of_life = contextlib.ExitStack()  # closing it ends the lock or the heartbeat
        self._made: list[File] = []
        self._seen_alive: set[str] = set()

    def take(self, is_rival: Callable[[str], bool], waits: bool = False) -> bool:
        """Take the lease and return True, unless another live one has a label that `is_rival`."""
        above = self._folder.parents if isinstance(self._folder, Path) else ()
        self._made = [self._folder, *(folder for folder in above if not folder.exists())]
        tries = 0
        while True:
            tries += 1
            try:
                self._write()
                rivals = [each for each in self.others() if is_rival(each.name.split(".")[1])]
                if not any(map(self._is_alive, rivals)) and self.is_held():
                    return True
            except FileNotFoundError:  # a run that ended has removed the folder
                if tries >= _TRIES:
                    raise
            self._withdraw()
            if tries >= _TRIES and not waits:
                return False
            time.sleep(os.urandom(1)[0] / 2000)

    def is_held(self) -> bool:
        """Return whether the lease stands. It is lost if this process stalls until others think it dead."""
        return self._file is not None and self._file.exists()

    def others(self) -> list[File]:
        """Return the files of all other leases, alive or dead."""
        own = self._file.name if self._file else None
        return [each for each in self._folder.iterdir() if each.name.startswith(_PREFIX) and each.name != own]

    def release(self) -> None:
        """Give up the lease, and remove the folders that were made for it if they are empty."""
        self._withdraw()
        with contextlib.suppress(OSError):
            for folder in self._made:
                folder.rmdir()

    def _write(self) -> None:
        """Write this lease's file, and lock it or else start its heartbeat."""
        self._folder.mkdir(parents=True, exist_ok=True)
        name = f"{_PREFIX}{self._label}.{os.urandom(6).hex()}"
        if isinstance(self._folder, Path):
            self._file = self._folder / f"{name}.locked"
            file = self._sign_of_life.enter_context(self._file.open("xb"))
            with contextlib.suppress(OSError):  # some network filesystems have no locks
                fcntl.flock(file, fcntl.LOCK_EX)
                return
            self._withdraw()
        self._file = self._folder / f"{name}.beating"
        self._file.touch()
        is_over = threading.Event()
        heart = threading.Thread(target=_beat, args=(self._file, is_over), daemon=True)
        heart.start()
        self._sign_of_life.callback(heart.join)
        self._sign_of_life.callback(is_over.set)  # callbacks run in reverse order

    def _withdraw(self) -> None:
        """Unlock or stop touching this lease's file, and remove it."""
        self._sign_of_life.close()
        if self._file:
            with contextlib.suppress(OSError):
                self._file.unlink()
        self._file = None

    def _is_alive(self, lease: File) -> bool:
        """Return whether another lease's run is alive. Remove the lease if it is not."""
        with contextlib.suppress(FileNotFoundError):
            if (
                _is_locked(lease)
                if lease.suffix == ".locked"
                else self._is_beating(self._folder / lease.name)
            ):
                return True
            lease.unlink()
        return False

    def _is_beating(self, lease: File) -> bool:
        """Wait to see if a lease is touched. Its age is by the object store's clock, not this machine's."""
        assert self._file
        last = lease.stat().st_mtime_ns
        deadline = time.monotonic() + SECONDS_UNTIL_DEAD - (self._file.stat().st_mtime_ns - last) / 1e9
        while time.monotonic() < deadline:
            if lease.name in self._seen_alive or lease.stat().st_mtime_ns != last:
                self._seen_alive.add(lease.name)
                return True
            time.sleep(SECONDS_BETWEEN_BEATS / 8)
        return False


def _beat(lease: File, is_over: threading.Event) -> None:
    """Touch a lease's file every few seconds, until `is_over` is set."""
    while not is_over.wait(SECONDS_BETWEEN_BEATS):
        with contextlib.suppress(OSError):
            if lease.exists():
                lease.touch()


def _is_locked(lease: File) -> bool:
    """Return whether another process holds the lock on a lease's file."""
    with lease.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
