"""How many threads work, and how many bytes they hold."""

import contextlib
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from seqfeat.io.limits import physical_memory

CHUNK_BYTES = 32 << 20  # input plus output
CHUNK_BYTES_PER_COLUMN = 256 << 10  # each column of each chunk costs some Python and some footer
CHUNKS_PER_THREAD = 4  # room for a decoder's temporaries, and for results that wait their turn

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Budget:
    threads: int
    memory: int
    chunk_bytes: int

    @classmethod
    def of(cls, threads: int, memory: int | None, columns: int) -> Self:
        chunks = threads * CHUNKS_PER_THREAD
        ideal = max(CHUNK_BYTES, columns * CHUNK_BYTES_PER_COLUMN)
        if memory is None:
            memory = min(ideal * chunks, available_memory() // 2)
        return cls(threads, memory, max(1, min(ideal, memory // chunks)))


def available_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [text.split() for text in _limits("cpu.max")]
    quotas += map(
        list, zip(_limits("cpu.cfs_quota_us", "cpu"), _limits("cpu.cfs_period_us", "cpu"), strict=False)
    )
    return min([cores, *(math.ceil(int(quota) / int(period)) for quota, period in quotas if quota.isdigit())])


def available_memory() -> int:
    limits = [*_limits("memory.max"), *_limits("memory.limit_in_bytes", "memory")]
    return min([physical_memory(), *(int(limit) for limit in limits if limit.isdigit())])


def _limits(file: str, version_1_controller: str = "") -> Iterator[str]:
    """`file`'s text in this process's cgroup and in each above it."""
    own = Path("/")
    with contextlib.suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if version_1_controller in controllers.split(","):
                own = Path(path)
    for group in (own, *own.parents):
        with contextlib.suppress(OSError):
            yield (CGROUPS / version_1_controller / group.relative_to("/") / file).read_text().strip()
