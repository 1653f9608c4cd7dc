"""These functions warn if a run's files differ from those that it leaves alone or replaces."""

import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from seqfeat.context import warn
from seqfeat.data.arrays import type_label
from seqfeat.errors import listed
from seqfeat.output.folder_state import FolderState
from seqfeat.storage.files import File, arrow_file, for_each

# Parquet stores the same values whichever of these a type has.
_LAYOUT = re.compile(r"\blarge_|_view\b")


def warn_if_mixed(found: FolderState, job: str, settings: Mapping[str, str], own_file: File | None) -> None:
    """Warn if other partitions are from another job, or have other columns than this job's `own_file`."""
    jobs: dict[Path, set[str]] = defaultdict(set)
    samples: dict[Path, File] = {}  # a partition's files are written together, so one stands for all
    for name in sorted(found.files.keys() - found.own):
        if others := {each.key.job for each in found.entries_of(name)} - {job}:
            jobs[name.parent] |= others
        if name.suffix == ".parquet":
            samples.setdefault(name.parent, found.files[name])
    if jobs:
        changes = found.record.changes(settings, set().union(*jobs.values()))
        warn(
            f"{found.folder} still holds {listed(map(str, jobs))}, from before {listed(changes)} changed. "
            "Readers will mix the two, unless those are computed again or removed."
        )
    samples = {partition: file for partition, file in samples.items() if partition not in jobs}
    if not (own_file and samples):
        return
    here, *others_types = for_each(_types, [own_file, *samples.values()], near=[own_file])
    differences = {}
    for partition, there in zip(map(str, samples), others_types, strict=True):
        if difference := _first_difference(here, there):
            column, own, theirs = difference
            differences[partition] = f"{column!r} is {theirs} in {partition!r} and {own} here"
    if differences:
        warn(
            f"{found.folder} still holds {listed(differences)}, with other columns than this run's: "
            f"{next(iter(differences.values()))}. Readers may fail, round values or leave the column out. "
            "Compute all partitions in one run, remove those, or give readers a schema that holds both."
        )


def warn_if_retyped(old_file: File, new_file: File) -> None:
    """Warn if a file that --resume replaces has other column types than the new one."""
    if difference := _first_difference(_types(old_file), _types(new_file)):
        name, was, now = difference
        warn(
            f"{name!r} was {was} in the output and is now {now}, so every part of the input was computed. "
            "A column's type in the output must hold its values from all of the input's parts."
        )


def _first_difference(one: dict[str, str], other: dict[str, str]) -> tuple[str, str, str] | None:
    """Return the first column whose types differ, and its type in each. Return None if either is empty."""
    if not (one and other) or one == other:
        return None
    name = next(name for name in one | other if one.get(name) != other.get(name))
    return name, one.get(name, "absent"), other.get(name, "absent")


def _types(file: File) -> dict[str, str]:
    """Return the type of each column of a Parquet file, or nothing if the file cannot be read."""
    try:
        with arrow_file(file) as source:
            schema = pq.read_schema(source)
    except (OSError, pa.ArrowException):  # no reason to fail a run that leaves the file alone
        return {}
    return {field.name: _LAYOUT.sub("", type_label(field.type)) for field in schema}
