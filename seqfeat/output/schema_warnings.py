"""Warnings where a run's files differ from those that it leaves alone or replaces."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat.data.arrays import type_label
from seqfeat.errors import listed
from seqfeat.output.folder_state import FolderState
from seqfeat.storage.files import File, arrow_file, for_each

# Parquet stores the same values whichever of these a type has.
_LAYOUT = re.compile(r"\blarge_|_view\b")


def doubts(found: FolderState, job: str, settings: Mapping[str, str], own_file: File | None) -> Iterator[str]:
    """`own_file` is any of this job's, if it has one."""
    jobs: dict[Path, set[str]] = defaultdict(set)
    samples: dict[Path, File] = {}  # a partition's files are written together, so one tells of all
    for name in sorted(found.files.keys() - found.own):
        if others := {each.key.job for each in found.entries_of(name)} - {job}:
            jobs[name.parent] |= others
        if name.suffix == ".parquet":
            samples.setdefault(name.parent, found.files[name])
    if jobs:
        changes = found.record.changes(settings, set().union(*jobs.values()))
        yield (
            f"{found.folder} still holds {listed(map(str, jobs))}, from before {listed(changes)} changed. "
            "Readers will mix the two, unless those are computed again or removed."
        )
    samples = {partition: file for partition, file in samples.items() if partition not in jobs}
    if own_file and samples and (differences := _differences(own_file, samples)):
        yield (
            f"{found.folder} still holds {listed(differences)}, with other columns than this run's: "
            f"{next(iter(differences.values()))}. Readers may fail, round values or leave the column out. "
            "Compute all partitions in one run, remove those, or give readers a schema that holds both."
        )


def retyping(old_file: File, new_file: File) -> Iterator[str]:
    """Of a file that --resume replaces."""
    old, new = _types(old_file), _types(new_file)
    if difference := _first_difference(old, new):
        name, was, now = difference
        yield (
            f"{name!r} was {was} in the output and is now {now}, so every part of the input was computed. "
            "The output's types are those that hold the input's parts."
        )


def _differences(own_file: File, samples: Mapping[Path, File]) -> dict[str, str]:
    """The first of each partition that has any."""
    here, *others = for_each(_types, [own_file, *samples.values()], near=[own_file])
    differences = {}
    for partition, there in zip(samples, others, strict=True):
        if difference := _first_difference(here, there):
            name, own, theirs = difference
            differences[str(partition)] = f"{name!r} is {theirs} in {str(partition)!r} and {own} here"
    return differences


def _first_difference(
    one: dict[str, str] | None, other: dict[str, str] | None
) -> tuple[str, str, str] | None:
    """A column, and its type in each."""
    if not (one and other) or one == other:
        return None
    name = next(name for name in one | other if one.get(name) != other.get(name))
    return name, one.get(name, "absent"), other.get(name, "absent")


def _types(file: File) -> dict[str, str] | None:
    """None if it cannot be read, which is no reason to fail a run that leaves it alone."""
    try:
        with arrow_file(file) as source:
            schema = pq.read_schema(source)
    except (OSError, pa.ArrowException):
        return None
    return {field.name: _LAYOUT.sub("", type_label(field.type)) for field in schema}
