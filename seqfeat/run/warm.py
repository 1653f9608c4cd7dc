"""`warm_job` compiles the kernels that a job needs into the kernel cache, by computing its first rows."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from seqfeat import jit
from seqfeat.backends.cpu import kernels as cpu
from seqfeat.context import RunContext
from seqfeat.errors import SeqfeatError
from seqfeat.jit import cache, loader
from seqfeat.options.job import JobSpec
from seqfeat.parquet import kernels as parquet
from seqfeat.plan.features import ResourceCache
from seqfeat.plan.plan import Plan
from seqfeat.run.executor import arrow_threads
from seqfeat.run.job import prepare_here
from seqfeat.run.placement import Placement
from seqfeat.run.report import Stopwatch
from seqfeat.run.spilling import Spilling

# Only large files, long histories or spilling call for these, so a sample of the data would miss them.
_BY_SIZE: Sequence[tuple[Any, ...]] = (
    (parquet, "footer", "build_footer_parser"),
    (parquet, "headers", "build_page_finder"),
    (parquet, "decode_pages", "build_scanner"),
    *((parquet, "decode_pages", "build_decoder", width) for width in (4, 8)),
    (parquet, "gather", "build_gatherer"),
    *((parquet, "strings", name) for name in ("build_splitter", "build_measurer")),
    *((parquet, "measure", name) for name in ("build_row_measurer", "build_delta_reader")),
    *((cpu, "grouping", name) for name in ("build_counter", "build_dealer", "build_finisher")),
    *((cpu, "distinct", name) for name in ("build_level", "build_counter")),
    *((jit, "allocator", f"build_{name}") for name in ("malloc", "calloc", "realloc", "free", "trim")),
)


class Warmed(NamedTuple):
    """This says how many kernels a job has in which cache, and how many of those were compiled just now."""

    folder: str
    kernels: int
    compiled: int


def warm_job(job: JobSpec) -> Warmed:
    """Fill the cache for a job on this machine's device. Nothing is written to the job's outputs."""
    options = replace(job.run, cluster=None, workers=None, shard=None, resume=False)
    job, context, clock = replace(job, run=options), RunContext(options.threads, options.memory), Stopwatch()
    with arrow_threads(context.threads), context.active():
        with closing(Placement(options, context.threads, clock)) as placement:
            plan = Plan(job, ResourceCache())
            spilling = Spilling(replace(job, run=replace(options, output="-")), plan)
            with spilling.folder:
                executor = prepare_here(plan, placement, spilling, clock, context)
                executor.rehearse()
        executor.features.backend.compile_ahead()
    for package, *kernel in _BY_SIZE:
        loader.kernel(package.__name__, *kernel)
    used = {
        entry: is_new for entry, is_new in cache.used_entries.items() if entry.parent == cache.cache_folder()
    }
    if not all(entry.exists() for entry in used):
        raise SeqfeatError(f"cannot write the kernel cache {cache.cache_folder()}. Set SEQFEAT_CACHE_DIR.")
    return Warmed(str(cache.cache_folder()), len(used), sum(used.values()))
