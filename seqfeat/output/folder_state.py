"""This module reads what an output folder holds, and checks whether a run may add to it."""

import contextlib
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from seqfeat.errors import UsageError, listed
from seqfeat.output.names import OutputNames, could_come_from
from seqfeat.output.record import FORMAT_VERSION, OutputFileId, Placed, ResumeRecord, digest
from seqfeat.parquet.writer import is_cut_short, is_written_by_seqfeat
from seqfeat.storage.files import File, below, data_files, for_each, size_and_time

SUCCESS = "_SUCCESS"


class FolderState:
    """A `FolderState` is a snapshot of an output folder: its files and its resume record."""

    def __init__(self, folder: File, names: OutputNames) -> None:
        self.folder, self._names = folder, names
        # The record is read after the files, so that it is not older than one that a shard has just placed.
        found = data_files(folder) if folder.exists() else ()
        self.files = {below(file, folder): file for file in found}
        self.record = ResumeRecord(folder)
        self.is_finished = (folder / SUCCESS).exists()
        self._by_file: dict[str, list[Placed]] = defaultdict(list)
        for placed in self.record.placed:
            self._by_file[placed.file].append(placed)

    def entries_of(self, name: Path) -> list[Placed]:
        """Return the record's entries for the file `name`."""
        return self._by_file.get(digest(name), [])

    @functools.cached_property
    def own(self) -> list[Path]:
        """Return the files in this run's partitions."""
        return self._names.in_own_partitions(self.files)

    @functools.cached_property
    def intact(self) -> dict[Path, Placed]:
        """Return those of the `own` files whose size and time are as recorded, with their entries."""
        intact: dict[Path, Placed] = {}
        for name in self.own:
            with contextlib.suppress(FileNotFoundError):  # another shard may be committing
                state = size_and_time(self.files[name])
                intact.update((name, placed) for placed in self.entries_of(name) if placed.state == state)
        return intact

    def refuse_foreign_files(self) -> None:
        """Raise if this run's partitions hold a file that seqfeat did not write."""

        def is_ours(name: Path) -> bool:
            file = self.files[name]
            return is_written_by_seqfeat(file) or bool(self.entries_of(name) and is_cut_short(file))

        unknown = [name for name in self.own if name not in self.intact]
        for name, ours in zip(unknown, for_each(is_ours, unknown, near=[self.folder]), strict=True):
            if not ours:
                raise UsageError(
                    f"{self.folder / name} was not written by seqfeat. Move it, or write to another folder."
                )

    def refuse_other_jobs(self, job: str, settings: Mapping[str, str]) -> None:
        """Raise if the folder was written by another job, or by a later version."""
        if self.record.of_other_versions:
            raise UsageError(
                f"{self.folder} has a record from a later seqfeat, and this one reads version "
                f"{FORMAT_VERSION}. Upgrade, or pass --overwrite to replace it."
            )
        if job not in self.record.jobs and (self.record.jobs or self.files):
            raise self._other_job_error(self.folder, self.record.jobs, settings)

    def refuse_losing_files(self, job: str, settings: Mapping[str, str]) -> None:
        """Raise if resuming would replace another job's file, or remove one whose input still exists."""
        listing = functools.cache(lambda folder: list(folder.iterdir()))
        for name in self.own:
            entries = self.entries_of(name)
            if job not in (jobs := {placed.key.job for placed in entries}):
                raise self._other_job_error(self.folder / name, jobs, settings)
            if self._names.has_part_for(name):
                continue
            origins = {placed.origin for placed in entries}
            folders = [each for each in self._names.input_folders(name) if origin_digest(each) in origins]
            if not folders or any(could_come_from(name, listing(folder)) for folder in folders):
                raise UsageError(
                    f"{self.folder / name} comes from a part that this run's input leaves out. "
                    "Pass its whole partition as the input, or --overwrite to remove it."
                )

    def _other_job_error(self, file: File, jobs: Iterable[str], settings: Mapping[str, str]) -> UsageError:
        """Return the error for a file that one of `jobs` wrote, naming the settings that changed."""
        changes = self.record.changes(settings, jobs)
        cause = f"there is no record of the job that wrote {file}"
        if changes:
            cause = f"{listed(changes)} changed since {file} was written"
        if any(name.endswith(("table", "edges", "events")) for name in changes):
            cause += " (a file counts as changed if only its time has)"
        return UsageError(f"{cause}, so its rows might not match this run's. Pass --overwrite to replace it.")


def origin_digest(input_folder: File) -> str:
    return digest(input_folder.resolve())


def find_cover(
    wanted: Sequence[OutputFileId], finished: set[OutputFileId], others: Iterable[OutputFileId]
) -> list[OutputFileId] | None:
    """Return finished files that hold a whole part: `wanted`, else `others` however split, else None."""
    if finished.issuperset(wanted):
        return list(wanted)
    longest = {key.first: key for key in sorted(others)}
    chain: list[OutputFileId] = []
    while key := longest.pop(chain[-1].stop if chain else 0, None):
        chain.append(key)
    return chain if chain and chain[-1].stop == chain[-1].groups else None
