"""A `Budget` decides how large chunks are, and how many bytes of them may be in flight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from seqfeat.errors import SeqfeatError, shown_size
from seqfeat.frozen import Frozen
from seqfeat.machine import available_memory
from seqfeat.ops.feature import MemoryEstimate

CHUNK_BYTES = 32 << 20  # input plus output
CHUNK_BYTES_PER_COLUMN = 256 << 10  # each column of each chunk costs some Python and some footer
# Threads take turns at the Python in each chunk, so many need larger ones, if the job has enough to go round.
CHUNK_BYTES_PER_THREAD, LARGE_CHUNK_BYTES = 6 << 20, 96 << 20
# A GPU leaves the threads little but that Python, so its chunks are larger still. Their buffers must be
# pinned, which bounds them all together. If memory is short, fewer chunks are faster than small ones.
GPU_CHUNK_BYTES, GPU_BYTES_IN_FLIGHT, SMALL_GPU_CHUNK_BYTES = 320 << 20, 5 << 30, 40 << 20
CHUNKS_PER_THREAD = 4  # room for a decoder's temporaries, and for results that wait their turn
NEGLIGIBLE_BYTES = 16 << 20  # beside the interpreter's, so never refused or spilled
MIN_FOR_PARTITIONS = 64 << 20  # with less, the pieces would be too small to be worth a read
_USABLE = 0.8  # of the machine's or the container's memory, for what is held


class Budget(Frozen):
    """A budget divides a run's memory between what is held, the decoders and the chunks."""

    threads: int
    workers: int  # the threads that take chunks
    memory: int  # for the chunks in flight
    chunk_bytes: int
    decoders: int  # how many may be open at once
    limit: int  # for everything
    held: int  # by what does not stream
    is_given: bool
    on_disk: int = 0  # about how much of what is held must go to mapped files
    room_for_arrays: int = 0  # in memory, if any go to files

    @classmethod
    def of(
        cls,
        threads: int,
        memory: int | None,
        columns: int,
        needs: Sequence[MemoryEstimate] = (),
        decoder_bytes: int = 0,
        available: int | None = None,
        job_bytes: int = 0,
        is_on_gpu: bool = False,
        is_partitioned: bool = False,
    ) -> Self:
        """Make the budget. `needs` are tables and the like, and `available` is this process's memory."""
        limit, wanted = memory or available or available_memory(), sum(need.on_host for need in needs)
        as_opened, all_held = sum(need.as_opened for need in needs), wanted
        if not fits(wanted * (1 + is_partitioned), memory, available):  # partitions need the other half
            all_held = min(wanted, max(as_opened, limit // (4 if is_partitioned else 2)))
        room = max(limit - all_held, min(limit, NEGLIGIBLE_BYTES)) // (1 if memory else 2)
        workers = _gpu_workers(threads, room) if is_on_gpu else threads
        chunks = workers * CHUNKS_PER_THREAD
        if is_on_gpu:
            large = min(GPU_CHUNK_BYTES, GPU_BYTES_IN_FLIGHT // workers, job_bytes // (3 * workers))
        else:
            large = min(threads * CHUNK_BYTES_PER_THREAD, LARGE_CHUNK_BYTES, job_bytes // chunks)
        ideal = max(CHUNK_BYTES, columns * CHUNK_BYTES_PER_COLUMN, large)
        # More than this would only let results pile up before a slow disk.
        room = min(room, ideal * chunks + workers * decoder_bytes)
        decoders = min(workers, max(1, max(room // 2, room - ideal * chunks) // max(1, decoder_bytes)))
        room = max(room // 2, room - decoders * decoder_bytes)
        chunk_bytes = max(1, min(ideal, room // chunks))
        if is_on_gpu:  # where each result that waits keeps another buffer pinned
            room = min(room, max(3 * chunk_bytes * workers // 2, CHUNK_BYTES * chunks))
        spilled = wanted - all_held, all_held - as_opened
        budget = cls(threads, workers, room, chunk_bytes, decoders, limit, all_held, bool(memory), *spilled)
        if not budget.has_room_for(0):
            biggest = sorted(needs, key=lambda need: -need.as_opened)[:3]
            shown = (
                f"{each.name} ({shown_size(each.as_opened)})"
                for each in biggest
                if each.as_opened > all_held / 20
            )
            remedy = f"{budget.shortfall(0)} Parquet can be spilled to disk instead."
            raise SeqfeatError(f"{' and '.join(shown)} must be held in memory, in that format. {remedy}")
        return budget

    @property
    def for_partitions(self) -> int:
        """Return the memory for partitioned work. With no --memory, half is left for the file cache."""
        return max(MIN_FOR_PARTITIONS, (self.limit - self.held) // (1 if self.is_given else 2))

    def for_stream(self, share: float, job_bytes: int, decoder_bytes: int) -> Self:
        """Return the budget of rows that stream through a `share` of the memory for partitioned work."""
        own = self.of(
            self.threads, int(share * self.for_partitions), 1, (), decoder_bytes, job_bytes=job_bytes
        )
        return replace(own, limit=self.limit, held=self.held, is_given=self.is_given)

    def within(self, memory: int) -> Self:
        """Return a budget whose chunks in flight, with their work space, take at most `memory` on a GPU."""
        workers = _gpu_workers(self.workers, memory)
        chunk_bytes = max(1, min(self.chunk_bytes, memory // (workers * CHUNKS_PER_THREAD)))
        return replace(self, workers=workers, memory=min(self.memory, memory), chunk_bytes=chunk_bytes)

    def has_room_for(self, size: int) -> bool:
        return self.held + size <= self.limit or (size or self.held) <= NEGLIGIBLE_BYTES

    def shortfall(self, size: int) -> str:
        """Return the sentence that says how much memory `size` more bytes would need."""
        needed = f"{(self.held + size >> 20) + 1}MB"
        if self.is_given:
            return f"That needs --memory {needed} or more, not {shown_size(self.limit)}."
        return f"That needs {needed}, and only {shown_size(self.limit)} may be used here."


def fits(size: int, memory: int | None, available: int | None = None) -> bool:
    """Return whether `size` bytes may be held within --memory, or else within what is available."""
    return size <= max(NEGLIGIBLE_BYTES, memory or _USABLE * (available or available_memory()))


def _gpu_workers(threads: int, memory: int) -> int:
    """Return how many threads take chunks. Two at least keep the GPU and the host busy at once."""
    return min(threads, max(2, memory // (SMALL_GPU_CHUNK_BYTES * CHUNKS_PER_THREAD)))
