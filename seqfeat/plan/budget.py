"""A `Budget` decides how large chunks are, and how many bytes of them may be in flight."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from seqfeat.errors import SeqfeatError, shown_size
from seqfeat.frozen import Frozen
from seqfeat.machine import available_memory

CHUNK_BYTES = 32 << 20  # input plus output
CHUNK_BYTES_PER_COLUMN = 256 << 10  # each column of each chunk costs some Python and some footer
# Threads take turns at the Python in each chunk, so many need larger ones, if the job has enough to go round.
CHUNK_BYTES_PER_THREAD, LARGE_CHUNK_BYTES = 6 << 20, 96 << 20
# A GPU leaves the threads little but that Python, so its chunks are larger still. Their buffers must be
# pinned, which bounds them all together. If memory is short, fewer chunks are faster than small ones.
GPU_CHUNK_BYTES, GPU_BYTES_IN_FLIGHT, SMALL_GPU_CHUNK_BYTES = 320 << 20, 5 << 30, 40 << 20
CHUNKS_PER_THREAD = 4  # room for a decoder's temporaries, and for results that wait their turn
NEGLIGIBLE_BYTES = 16 << 20  # beside the interpreter's, so never refused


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

    @classmethod
    def of(
        cls,
        threads: int,
        memory: int | None,
        columns: int,
        held: Sequence[tuple[str, int]] = (),
        decoder_bytes: int = 0,
        available: int | None = None,
        job_bytes: int = 0,
        is_on_gpu: bool = False,
    ) -> Self:
        """Make the budget. `held` names tables and the like, and `available` is this process's memory."""
        limit, all_held = memory or available or available_memory(), sum(size for _, size in held)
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
        budget = cls(threads, workers, room, chunk_bytes, decoders, limit, all_held, bool(memory))
        if not budget.has_room_for(0):
            biggest = sorted(held, key=lambda each: -each[1])[:3]
            shown = (f"{name} ({shown_size(size)})" for name, size in biggest if size > all_held / 20)
            raise SeqfeatError(f"{' and '.join(shown)} must be held in memory. {budget.shortfall(0)}")
        return budget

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


def _gpu_workers(threads: int, memory: int) -> int:
    """Return how many threads take chunks. Two at least keep the GPU and the host busy at once."""
    return min(threads, max(2, memory // (SMALL_GPU_CHUNK_BYTES * CHUNKS_PER_THREAD)))
