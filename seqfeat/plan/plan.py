"""A `Plan` is a job with everything checked that can be checked before any work starts."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from seqfeat.backends.devices import Workload
from seqfeat.data.layout import Layout
from seqfeat.errors import UsageError, prefixed
from seqfeat.formats.registry import PARQUET
from seqfeat.formats.text.options import GIVEN, TextOptions
from seqfeat.inputs.dataset import Dataset, filtered
from seqfeat.inputs.tables.info import TableInfo
from seqfeat.inputs.tables.open import open_inputs, text_options
from seqfeat.inputs.tables.source import ColumnarTable, TableSource
from seqfeat.ops.feature import Counts, Feature, MemoryEstimate, SideOutput
from seqfeat.ops.lookup import SharedTable
from seqfeat.options.job import JobSpec
from seqfeat.options.run import RunOptions
from seqfeat.options.where import conditions
from seqfeat.output.output import output_format
from seqfeat.plan.budget import NEGLIGIBLE_BYTES, Budget, fits
from seqfeat.plan.columns import Rows
from seqfeat.plan.features import ResourceCache, plan_features
from seqfeat.plan.passes import Pass, plan_passes
from seqfeat.plan.scan import Scan, count_values


class SidePlan(NamedTuple):
    """This is the plan of a feature's second output."""

    feature: int  # its place in the job
    output: SideOutput
    kept: list[str]
    layout: Layout
    scan: Scan


class Plan:
    """A plan knows the job's input, features, tables and output columns."""

    def __init__(self, job: JobSpec, cache: ResourceCache, given: Dataset | None = None) -> None:
        """Check a job. `given` holds rows in memory, which replace the job's input."""
        self.options = options = job.run
        self.cache, self.is_in_memory = cache, given is not None
        self.has_frames, self.is_partitioned = bool(job.in_memory), False
        format_ = PARQUET if options.output is None else output_format(options.output)
        self._is_folder, keeps_columns = format_ is None, (format_ or PARQUET).writes_kept_columns
        if format_ and options.keep and not keeps_columns:
            suffix = format_.output_suffix
            raise UsageError(
                f"a {suffix} output holds only the results. Leave out --keep, or write .parquet."
            )
        self.input, nodes_file = _open_input(job, given)
        self.planned = plan_features(job.features, self.input, nodes_file, cache)
        self.features = features = [each.feature for each in self.planned]
        self.tables = list(dict.fromkeys(each.table for each in self.planned if each.table))
        self.results = [result for each in self.planned if each.is_written for result in each.feature.results]
        self.dataset = features[-1].own_dataset or self.input  # the output's
        self.is_row_by_row = self.dataset is self.input and nodes_file is None

        parts: list[Feature | TableInfo] = [*features, *(table.info for table in self.tables)]
        self.shared_files = [file for each in parts for file in each.files]  # on which every row may depend
        self.input_files = [*(nodes_file or self.input).files, *self.shared_files]
        self.passes = plan_passes(self.planned)

        sides = [(number, each.side_output) for number, each in enumerate(features) if each.side_output]
        other_names = [name for _, side in sides if side.obeys_keep for name in side.own_dataset.names]
        in_paths = self.dataset.partition_names if self._is_folder else []
        rows = Rows(self.dataset, features, self.dataset is self.input, in_paths)
        kept = rows.kept(options.keep, options.drop, other_names)
        self.kept, self.layout = rows.laid_out(kept if keeps_columns else [], self.results, options.concat)
        self.sides = [self._plan_side(*side) for side in sides]

    @property
    def counts(self) -> list[Counts]:
        of_tables = [table.counts for table in self.tables if table.counts]
        return of_tables + [each.counts for each in self.features]

    @functools.cached_property
    def input_scans(self) -> list[Scan]:
        """Return the scan of each pass that feeds an aggregating feature the whole input."""
        return [Scan(self.input, [], self._features_of(each), in_parts=False) for each in self.passes[:-1]]

    @functools.cached_property
    def output_scan(self) -> Scan:
        """Return the scan of the rows that are written."""
        features = self._features_of(self.passes[-1]) if self.dataset is self.input else []
        return Scan(self.dataset, self.kept, features, self._is_folder, self.results)

    def _features_of(self, pass_: Pass) -> list[Feature]:
        return [
            each
            for number, each in enumerate(self.features)
            if number in (*pass_.computed, pass_.aggregating)
        ]

    def load(self, is_on_gpu: bool) -> None:
        for table in self.tables:
            table.load(is_on_gpu)
        for feature in self.features:
            feature.load(is_on_gpu)

    def workloads(self) -> Iterator[Workload]:
        yield from (table.workload() for table in self.tables)
        yield from (each.workload(functools.partial(count_values, self.input)) for each in self.features)
        yield Workload(decoded=sum(scan.slow_values() for scan in self.input_scans or [self.output_scan]))

    def leave_device(self) -> None:
        for table in self.tables:
            table.leave_device()
        for feature in self.features:
            feature.leave_device()

    def budget(
        self, threads: int, is_on_gpu: bool, available: int | None = None, gpu_memory: int | None = None
    ) -> Budget:
        """Divide the memory. Raise if what has to be held, and cannot be spilled, is too large."""
        if self.is_partitioned:  # and so its arrays are on the host
            is_on_gpu, gpu_memory = False, None
        needs = self.needs(self._holders, gpu_memory)
        scans = [self.output_scan, *self.input_scans]
        decoder = max((span.overhead for each in scans for part in each.parts for span in part), default=0)
        size = max(scan.size(chain.from_iterable(scan.parts)) for scan in scans)
        columns, memory = len(self.layout.schema), self.options.memory
        budget = Budget.of(
            threads, memory, columns, needs, decoder, available, size, is_on_gpu, self.is_partitioned
        )
        room = (gpu_memory or 0) - self._bytes_on_gpu
        return budget.within(room) if room > NEGLIGIBLE_BYTES else budget

    def needs(self, holders: Sequence[Feature | SharedTable], gpu_memory: int | None) -> list[MemoryEstimate]:
        """Return what some tables and features take on the host. A limited GPU may offload to it."""
        is_off_host = gpu_memory and self.options.gpu_memory is None and self._bytes_on_gpu < gpu_memory
        # Features that share events or a table name the same need.
        needs = dict.fromkeys(need for each in holders for need in each.memory())
        return [
            need if is_off_host else need._replace(on_host=need.on_host + need.on_device) for need in needs
        ]

    def needs_partitions(self, gpu_memory: int | None) -> bool:
        """Return whether what is held does not fit, and logs, graphs or gradients are much of it."""
        memory, divisible = self.options.memory, [each for each in self._holders if each.can_be_partitioned]
        whole, own = (
            sum(need.on_host for need in self.needs(each, gpu_memory)) for each in (self._holders, divisible)
        )
        return bool(divisible) and not fits(whole, memory) and not fits(4 * own, memory)

    @property
    def can_be_partitioned(self) -> bool:
        return any(each.can_be_partitioned for each in self._holders)

    def replace_features(self, stand_ins: Mapping[Feature, Feature]) -> None:
        """Make this a partitioned plan, in which some features read their results from the spill folder."""
        self.planned = [
            replace(each, feature=stand_ins.get(each.feature, each.feature)) for each in self.planned
        ]
        self.features = [each.feature for each in self.planned]
        self.is_partitioned = self.cache.is_offloaded = True
        for name in ("input_scans", "output_scan"):
            self.__dict__.pop(name, None)

    def pass_of(self, feature: Feature) -> tuple[Pass, Scan]:
        """Return the pass that feeds an aggregating feature, and its scan."""
        number = [each.aggregating for each in self.passes].index(self.features.index(feature))
        return self.passes[number], self.input_scans[number]

    @property
    def _holders(self) -> list[Feature | SharedTable]:
        return [] if self.is_in_memory else [*self.tables, *self.features]

    @property
    def _bytes_on_gpu(self) -> int:
        needs = dict.fromkeys(need for each in self._holders for need in each.memory())
        return sum(table.info.value_bytes for table in self.tables) + sum(need.on_device for need in needs)

    def _plan_side(self, number: int, side: SideOutput) -> SidePlan:
        """Lay out a feature's second output. It is one part, so it keeps any partitions as columns."""
        rows, format_ = Rows(side.own_dataset, [side]), output_format(side.name) or PARQUET
        keep, drop = (self.options.keep, self.options.drop) if side.obeys_keep else ((), ())
        kept = rows.kept(keep, drop, self.dataset.names) if format_.writes_kept_columns else []
        stored, layout = rows.laid_out(kept, side.results, self.options.concat if side.obeys_keep else None)
        return SidePlan(number, side, stored, layout, Scan(side.own_dataset, stored, [], False, side.results))


def rows_options(options: RunOptions) -> TextOptions:
    return TextOptions.given("rows", options)


def _open_input(job: JobSpec, given: Dataset | None) -> tuple[Dataset, TableSource | None]:
    """Open the input as a dataset, and also as a table of nodes if a graph reads it."""
    if given is None and not job.run.input:
        raise UsageError("the job has no input. Give one after the job file, or with the key 'input'.")
    graph = next((spec for spec in job.features if spec.options.table_use == "input"), None)
    where = conditions(job.run.where, "--where")
    if graph is None:
        text = rows_options(job.run)
        return filtered(given, where) if given else Dataset.open(job.run.input, text, where), None
    from seqfeat.ops.graph.build import open_nodes

    assert graph.table
    said = {name: value for name in GIVEN if (value := getattr(job.run, name))}
    text = replace(text_options(graph.table.options), header_flag="--header", **said)
    where += conditions(graph.table.options.table_where, "--table-where")
    in_memory = given and ColumnarTable(filtered(given, where), width_if_empty=1)
    file = in_memory or open_inputs(job.run.input, text, where)
    with prefixed(graph.where):
        return file.dataset or open_nodes(graph.options, graph.table.options, file).key_dataset(), file
