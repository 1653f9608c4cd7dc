"""`Spilling` directs what a run does on disk: its partitioned work, and the tables that do not fit."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from seqfeat.options.job import JobSpec
from seqfeat.output.record import OutputFile
from seqfeat.plan.fingerprint import spill_digest
from seqfeat.plan.plan import Plan
from seqfeat.run.executor import Executor
from seqfeat.run.report import SpillReport
from seqfeat.spill.folder import SpillFolder

if TYPE_CHECKING:  # most runs spill nothing, and should not wait for these imports
    from seqfeat.spill.steps import Execute, Partitioned, Sizes
    from seqfeat.spill.store import Store
    from seqfeat.storage.disk_arrays import DiskArrays


class Spilling:
    """This class holds a run's spill folder and partitioned work. It writes nothing until the run spills."""

    def __init__(self, job: JobSpec, plan: Plan) -> None:
        self._job, self._plan = job, plan
        self.pending: Sequence[OutputFile] | None = None  # of an output that is a folder
        self.folder = SpillFolder(job.run, lambda: spill_digest(job, plan, self._pending_keys()))
        self.work: list[Partitioned] = []
        self._reports: list[SpillReport] = []
        self._tables: tuple[str, DiskArrays] | None = None

    def store(self) -> "Store":
        from seqfeat.spill.store import Store

        return Store(self.folder.claim(), self._job.run.fsync and self.folder.is_resumable)

    def partition(self) -> None:
        """Change the plan to take its logs, graphs and gradients from partitions."""
        from seqfeat.spill.choice import partition

        self.work = partition(self._plan, self.store(), self._wanted_spans)

    def prepare(self, executor: Executor | None) -> None:
        """Check that the disk has room, and have the executor's tables go there if they do not fit."""
        plan, on_disk = self._plan, executor.budget.on_disk if executor else 0
        if not (self.work or on_disk):
            return
        needs = sorted(plan.needs([*plan.tables, *plan.features], None), key=lambda need: -need.on_host)
        tables = " and ".join(need.name for need in needs[:3] if need.on_host > needs[0].on_host / 20)
        what = " and ".join([*(each.name for each in self.work), *[tables] * bool(on_disk)])
        self.folder.require(on_disk + sum(each.disk_bytes() for each in self.work), what)
        if executor and on_disk:
            from seqfeat.storage.disk_arrays import DiskArrays

            self._tables = tables, DiskArrays(self.folder.for_arrays(), executor.budget.room_for_arrays)
            executor.holding = self._tables[1].active

    def compute(self, sizes: "Sizes", execute: "Execute", on_computed: Callable[[], None]) -> None:
        """Run the steps of all the partitioned work. `on_computed` is called after each new state."""
        from seqfeat.spill.steps import Steps

        on_record = self.folder.keep if self.folder.is_resumable else None
        steps = Steps(self.work[0].store, sizes, self.work, self._plan.counts, execute, on_record)
        for each in self.work:
            each.compute(steps)
            steps.remove_discarded()
            on_computed()
            counts = steps.written_bytes[each], each.partitions, steps.items[each], steps.skipped_items[each]
            self._reports.append(SpillReport(each.name, str(self.folder.parent), *counts))

    def reports(self) -> list[SpillReport] | None:
        """Return what was spilled, or None if nothing was."""
        if self._tables and (size := self._tables[1].most_on_disk):
            return [*self._reports, SpillReport(self._tables[0], str(self.folder.parent), size)]
        return self._reports or None

    def _pending_keys(self) -> list[object] | None:
        is_partial = self.pending is not None and self._plan.is_row_by_row
        return [each.key for each in self.pending or ()] if is_partial else None

    def _wanted_spans(self) -> list[int] | None:
        """Return the numbers of the input's spans whose rows are written, or None if all are needed."""
        if self._pending_keys() is None:
            return None
        firsts = list(accumulate(map(len, self._plan.input.spans([])), initial=0))
        spans = (
            range(firsts[each.part], firsts[each.part + 1])[each.key.first : each.key.stop]
            for each in self.pending or ()
        )
        return sorted(number for own in spans for number in own)
