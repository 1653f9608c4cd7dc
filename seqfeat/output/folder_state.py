"""What a folder holds at one moment, and whether a run may add to it."""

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
    def __init__(self, folder: File, mirror: OutputNames) -> None:
        self.folder, self._mirror = folder, mirror
        # Before the record, which is then never older than a file that another shard has just placed.
        found = data_files(folder) if folder.exists() else ()
        self.files = {below(file, folder): file for file in found}
        self.record = ResumeRecord(folder)
        self.is_finished = (folder / SUCCESS).exists()
        self._by_file: dict[str, list[Placed]] = defaultdict(list)
        for placed in self.record.placed:
            self._by_file[placed.file].append(placed)

    def entries_of(self, name: Path) -> list[Placed]:
        return self._by_file.get(digest(name), [])

    @functools.cached_property
    def own(self) -> list[Path]:
        """The files in this run's partitions."""
        return self._mirror.in_own_partitions(self.files)

    @functools.cached_property
    def intact(self) -> dict[Path, Placed]:
        """Those of them that are as the record says."""
        intact: dict[Path, Placed] = {}
        for name in self.own:
            with contextlib.suppress(FileNotFoundError):  # another shard may be committing
                state = size_and_time(self.files[name])
                intact.update((name, placed) for placed in self.entries_of(name) if placed.state == state)
        return intact

    def refuse_foreign_files(self) -> None:
        def is_ours(name: Path) -> bool:
            file = self.files[name]
            return is_written_by_seqfeat(file) or bool(self.entries_of(name) and is_cut_short(file))

        doubtful = [name for name in self.own if name not in self.intact]
        for name, ours in zip(doubtful, for_each(is_ours, doubtful, near=[self.folder]), strict=True):
            if not ours:
                raise UsageError(
                    f"{self.folder / name} was not written by seqfeat. Move it, or write to another folder."
                )

    def refuse_other_jobs(self, job: str, settings: Mapping[str, str]) -> None:
        if self.record.of_other_versions:
            raise UsageError(
                f"{self.folder} has a record from a later seqfeat, and this one reads version "
                f"{FORMAT_VERSION}. Upgrade, or pass --overwrite to replace it."
            )
        if job not in self.record.jobs and (self.record.jobs or self.files):
            raise self._other_job(self.folder, self.record.jobs, settings)

    def refuse_losing_files(self, job: str, settings: Mapping[str, str]) -> None:
        """Going on may replace only this job's files, and remove only those whose input is gone."""
        listing = functools.cache(lambda folder: list(folder.iterdir()))
        for name in self.own:
            entries = self.entries_of(name)
            if job not in (jobs := {placed.key.job for placed in entries}):
                raise self._other_job(self.folder / name, jobs, settings)
            if self._mirror.has_part_for(name):
                continue
            origins = {placed.origin for placed in entries}
            folders = [each for each in self._mirror.input_folders(name) if origin(each) in origins]
            if not folders or any(could_come_from(name, listing(folder)) for folder in folders):
                raise UsageError(
                    f"{self.folder / name} comes from a part that this run's input leaves out. "
                    "Give its whole partition as the input, or pass --overwrite to remove it."
                )

    def _other_job(self, file: File, jobs: Iterable[str], settings: Mapping[str, str]) -> UsageError:
        changes = self.record.changes(settings, jobs)
        cause = f"{listed(changes)} changed since {file} was written"
        if any(name.endswith(("table", "edges", "events")) for name in changes):
            cause += " (a file counts as changed if only its time has)"
        return UsageError(
            f"{cause if changes else f'there is no record of the job that wrote {file}'}, "
            "so its rows might not match this run's. Pass --overwrite to replace it."
        )


def origin(input_folder: File) -> str:
    return digest(input_folder.resolve())


def covering(
    wanted: Sequence[OutputFileId], finished: set[OutputFileId], others: Iterable[OutputFileId]
) -> list[OutputFileId] | None:
    """Finished files that hold one part: `wanted` if they are, and else `others`, however those were cut."""
    if finished.issuperset(wanted):
        return list(wanted)
    longest = {key.first: key for key in sorted(others)}
    chain: list[OutputFileId] = []
    while key := longest.pop(chain[-1].stop if chain else 0, None):
        chain.append(key)
    return chain if chain and chain[-1].stop == chain[-1].groups else None
