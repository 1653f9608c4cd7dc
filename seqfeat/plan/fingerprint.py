"""What an output's rows depend on, as digests: a later run goes on from it only where they are the same."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import MISSING

from seqfeat.inputs.discovery import ONLY_PART, Part, find_parts
from seqfeat.options.declare import Options, declared
from seqfeat.options.job import JobSpec
from seqfeat.output.record import digest
from seqfeat.plan.plan import Plan
from seqfeat.storage.files import File, for_each, stamp

_OF_THE_RUN = ("list_separator", "header", "where", "keep", "drop", "compression")


def job_settings(job: JobSpec) -> dict[str, str]:
    """Defaults are left out, so that an option which a later version adds changes nothing."""
    settings = {f"--{name.replace('_', '-')}": value for name, value in _of_options(job.run, _OF_THE_RUN)}
    for number, feature in enumerate(job.features):
        own = [("op", digest(feature.options.op, feature.write)), *_of_options(feature.options)]
        if table := feature.table:
            own += [("table", _of_files([table.path]))] if table.path else []
            own += _of_options(table.options)
            own += (
                [(f"graph.{name}", value) for name, value in _of_options(table.graph)] if table.graph else []
            )
        for name, value in own:
            is_flag = len(job.features) == 1 and name != "op" and "." not in name
            settings[f"--{name.replace('_', '-')}" if is_flag else f"features.{number}.{name}"] = value
    return settings


def sources(plan: Plan, parts: Sequence[Part]) -> list[str]:
    """For each of those parts. A new part can widen a column, and then all must be written again."""
    schema = [(field.name, str(field.type), field.nullable) for field in plan.layout.schema]
    if ONLY_PART in plan.input.parts:
        return [digest(os.urandom(8))] * len(parts)
    if plan.is_row_by_row:
        stamps = _stamps([part.path for part in parts])
    else:
        stamps = [digest(*_stamps([part.path for part in plan.input.parts]))] * len(parts)
    return [digest(part.relative, own, schema) for part, own in zip(parts, stamps, strict=True)]


def _of_options(options: Options, only: Sequence[str] | None = None) -> Iterator[tuple[str, str]]:
    for name, option in declared(type(options)).items():
        value = getattr(options, name)
        is_default = option.default is not MISSING and value == option.default
        if not is_default and (only is None or name in only) and name != "edge_grad":
            paths = [value] if isinstance(value, str) else value
            yield name, _of_files(paths) if option.is_path else digest(repr(value))


def _of_files(names: Sequence[str]) -> str:
    """Not of where they lie, which may differ from one machine to the next."""
    parts = find_parts(names)
    return digest(*(part.partitions for part in parts), *_stamps([part.path for part in parts]))


def _stamps(files: Sequence[File]) -> list[str]:
    return for_each(stamp, files, near=files)
