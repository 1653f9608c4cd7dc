"""These functions digest what an output's rows depend on. `--resume` keeps only rows whose digests match."""

import os
from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING

from seqfeat import __version__
from seqfeat.inputs.parts import ONLY_PART, Part, find_parts
from seqfeat.options.declare import InMemory, Options, declared
from seqfeat.options.job import JobSpec
from seqfeat.output.record import digest
from seqfeat.plan.plan import Plan
from seqfeat.storage.files import for_each, stamp

if TYPE_CHECKING:
    from seqfeat.ops.history.reach import LogReach


_BY_PART = digest("each part's own")


def job_settings(job: JobSpec, with_whole_logs: bool = True) -> dict[str, str]:
    """Return a digest of each setting that affects the results, under the name that messages call it by.

    Unless logs of events are digested whole, as release 0.4.0 did, they are left to `sources` and may grow.
    """
    settings = {f"--{name.replace('_', '-')}": value for name, value in _digest_options(job.run)}
    by_part = [] if with_whole_logs else ["events"]
    for number, feature in enumerate(job.features):
        own = [("op", digest(feature.options.op, feature.write)), *_digest_options(feature.options, by_part)]
        if table := feature.table:
            own += [("table", _digest_files([table.path]))] if table.path else []
            own += _digest_options(table.options)
            for step, graph in enumerate(table.graphs):
                prefix = f"graph.{step}" if len(table.graphs) > 1 else "graph"
                own += [(f"{prefix}.{name}", value) for name, value in _digest_options(graph)]
        for name, value in own:
            is_flag = len(job.features) == 1 and name != "op" and "." not in name
            settings[f"--{name.replace('_', '-')}" if is_flag else f"features.{number}.{name}"] = value
    return settings


def sources(plan: Plan, parts: Sequence[Part], with_whole_logs: bool = False) -> list[str]:
    """Return, for each of `parts`, a digest of the input and the events that its output rows depend on."""
    if "-" in plan.options.input or plan.has_frames:  # which cannot be recognized again
        return [digest(os.urandom(8))] * len(parts)
    if plan.is_row_by_row:
        stamps = _stamps(parts)
        for reach in [] if with_whole_logs else filter(None, (feature.reach for feature in plan.features)):
            stamps = list(map(digest, stamps, _digest_reaching(plan, parts, reach)))
    else:
        # Nodes that come from an array file have no parts of their own.
        inputs = find_parts(plan.options.input) if ONLY_PART in plan.input.parts else plan.input.parts
        stamps = [digest(*_stamps(inputs))] * len(parts)
    # The schema counts because a new part can widen a column, and then all parts must be written again.
    schema = [(field.name, str(field.type), field.nullable) for field in plan.layout.schema]
    return [digest(part.relative, own, schema) for part, own in zip(parts, stamps, strict=True)]


def spill_digest(job: JobSpec, plan: Plan, pending: object) -> str:
    """Digest all that a spill folder's files depend on. `pending` says which rows they are for."""
    parts = plan.dataset.output_parts
    return digest(__version__, sorted(job_settings(job).items()), sources(plan, parts, True), pending)


def _digest_reaching(plan: Plan, parts: Sequence[Part], reach: "LogReach") -> list[str]:
    """Digest, for each of `parts`, the parts of a log that have an event before one of its cutoffs."""
    if reach.stamps is None:
        reach.stamps = list(map(digest, (part.partitions for part in reach.parts), _stamps(reach.parts)))
    numbers = {part.path: number for number, part in enumerate(plan.input.output_parts)}
    reaching = reach.reaching([numbers[part.path] for part in parts])
    return [digest(*reach.types, *map(reach.stamps.__getitem__, own)) for own in reaching]


def _digest_options(options: Options, by_part: Collection[str] = ()) -> Iterator[tuple[str, str]]:
    """Yield the name and digest of each option that affects the results and differs from its default."""
    for name, option in declared(type(options)).items():
        # Skipping defaults lets a later version add an option without invalidating existing folders.
        if option.affects_results and (value := getattr(options, name)) != option.default:
            paths = [value] if isinstance(value, str) else value
            # The digest is of `repr(value)`, so an option's Python type is part of the record's format.
            if name in by_part:
                yield name, _BY_PART
            else:
                yield name, _digest_files(paths) if option.is_path else digest(repr(value))


def _digest_files(names: Sequence[str]) -> str:
    """Digest the state of some files but not their paths, which may differ from one machine to the next."""
    if any(isinstance(name, InMemory) for name in names):
        return digest(os.urandom(8))
    parts = find_parts(names)
    return digest(*(part.partitions for part in parts), *_stamps(parts))


def _stamps(parts: Sequence[Part]) -> list[str]:
    files = [part.path for part in parts]
    return for_each(stamp, files, near=files)
