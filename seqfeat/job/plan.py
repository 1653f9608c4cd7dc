"""A job, and its plan: everything that can be checked before any work starts."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from seqfeat.arrays import is_list
from seqfeat.backends.devices import check_device
from seqfeat.errors import UsageError
from seqfeat.io.formats.layout import Layout
from seqfeat.io.names import match_all
from seqfeat.io.output import output_kind
from seqfeat.io.rows import Rows, Span
from seqfeat.io.tables import load_table
from seqfeat.job.warnings import output_warnings
from seqfeat.ops.pool import Pool
from seqfeat.ops.pool_options import PoolOptions


@dataclass(frozen=True)
class Job:
    """Each field but `feature` is the flag of the same name."""

    inputs: tuple[str, ...]
    output: str
    feature: PoolOptions
    keep: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    device: str = "auto"
    compression: str = "none"
    memory: int | None = None
    threads: int | None = None
    overwrite: bool = False
    report: str | None = None

    def __post_init__(self) -> None:
        check_device(self.device)
        if output_kind(self.output) == "npy" and self.keep:
            raise UsageError("a .npy output holds only the results. Leave out --keep, or write .parquet.")


class Plan:
    def __init__(self, job: Job) -> None:
        self.rows = Rows(job.inputs)
        table, table_files, warnings = load_table(job.feature.table) if job.feature.table else (None, [], [])
        self.warnings = warnings + output_warnings(job.output, job.inputs)
        self.input_files: list[Path] = self.rows.files + table_files
        self.feature = Pool(job.feature, self.rows, table)
        self._mirrors_input = output_kind(job.output) == "folder"
        self.kept = self._choose_kept(job)
        self.layout = Layout(tuple(map(self.rows.field, self.kept)), tuple(self.feature.results))
        in_paths = self.rows.partition_names if self._mirrors_input else []
        for name, count in Counter([*self.layout.schema.names, *in_paths]).items():
            if count > 1:
                remedy = (
                    "Use --name, or --drop the input's." if name in self.rows.names else "Ask for each once."
                )
                raise UsageError(f"the output would have {count} columns named {name!r}. {remedy}")

    @property
    def columns_read(self) -> list[str]:
        return list(dict.fromkeys([*self.kept, *(column.path[0] for column in self.feature.reads)]))

    def spans_by_output_part(self) -> list[list[Span]]:
        by_input_part = self.rows.spans(self.columns_read)
        return by_input_part if self._mirrors_input else [[span for part in by_input_part for span in part]]

    def values_to_gather(self) -> float:
        """About how many numbers are read from the table: the work that a GPU takes over."""
        if self.feature.table is None:
            return 0
        spans = self.rows.spans(list({column.path[0] for column in self.feature.columns}))
        return sum(span.size for part in spans for span in part) / 8 * self.feature.table.width

    def _choose_kept(self, job: Job) -> list[str]:
        names = self.rows.names
        left_out = set(match_all(job.drop, names, "--drop"))
        if output_kind(job.output) == "npy":
            return []
        if self._mirrors_input:
            left_out.update(self.rows.partition_names)  # they stay in the folders' names
        if job.keep:
            return [name for name in match_all(job.keep, names, "--keep") if name not in left_out]
        consumed = {column.path for column in self.feature.reads if is_list(column.type)}
        read = {path[0] for path in consumed}
        left_out.update(name for name in read if _is_consumed(self.rows.field(name), (), consumed))
        return [name for name in names if name not in left_out]


def _is_consumed(field: pa.Field, parent: tuple[str, ...], consumed: set[tuple[str, ...]]) -> bool:
    """A struct stays, whole, unless all its fields are lists that are read."""
    path = (*parent, field.name)
    if pa.types.is_struct(field.type):
        return all(_is_consumed(child, path, consumed) for child in field.type)
    return path in consumed
