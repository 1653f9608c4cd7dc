"""These kernels are NumPy's `malloc`, `calloc`, `realloc` and `free` inside `DiskArrays.active`.

They are compiled because NumPy frees arrays while an exception is on its way, when no Python may run.
Each block starts with a header, and the blocks that are files are linked into a list.
"""

import mmap
from typing import Any

import numpy as np

from seqfeat.jit.allocator_state import STATE
from seqfeat.jit.memory import call, memmove, pointer
from seqfeat.jit.translate import inlined

_HEADER = 64
_SIZE, _KIND, _PREVIOUS, _NEXT = range(4)
_SMALL, _IN_MEMORY, _ON_DISK = range(3)
_READ_WRITE, _PRIVATE = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
_SHARED, _DROP = mmap.MAP_SHARED, mmap.MADV_DONTNEED
_HUGE_PAGES = getattr(mmap, "MADV_HUGEPAGE", mmap.MADV_NORMAL)
_FAILED = -1


@inlined
def _state(address: int) -> Any:
    return pointer(address, STATE)[0]


@inlined
def _mapped_file(state: Any, size: int) -> Any:
    """Map a new file that has no name. Its space is taken now, as a full disk would later be a SIGBUS."""
    memmove(state.name, state.pattern, state.name_bytes)
    file = np.int32(call(state.mkstemp, state.name))
    if file < 0:
        state.failure = pointer(call(state.errno), np.int32)[0]
        return _FAILED
    call(state.unlink, state.name)
    failure = np.int32(call(state.posix_fallocate, file, 0, size))
    block = _FAILED if failure else call(state.mmap, 0, size, _READ_WRITE, _SHARED, file, 0)
    call(state.close, file)
    if failure:
        state.failure = failure
    return block


@inlined
def _large_block(state: Any, size: int) -> Any:
    """Return a block of zeros: in memory while there is room, and after that in a file."""
    if state.in_memory + size <= state.room:
        block = call(state.mmap, 0, size, _READ_WRITE, _PRIVATE, -1, 0)
        if block != _FAILED:
            call(state.madvise, block, size, _HUGE_PAGES)
            pointer(block, np.int64)[_KIND] = _IN_MEMORY
            state.in_memory += size
        return block
    block = _mapped_file(state, size)
    if block != _FAILED:
        header = pointer(block, np.int64)
        header[_KIND], header[_NEXT] = _ON_DISK, state.first
        if state.first:
            pointer(state.first, np.int64)[_PREVIOUS] = block
        state.first = block
        state.on_disk += size
        state.most_on_disk = max(state.most_on_disk, state.on_disk)
    return block


@inlined
def _allocate(state: Any, size: int, is_zeroed: bool) -> Any:
    """Return the address of `size` new bytes, or 0."""
    whole = size + _HEADER
    if size >= state.smallest:
        call(state.pthread_mutex_lock, state.mutex)
        block = _large_block(state, whole)
        if block != _FAILED:
            pointer(block, np.int64)[_SIZE] = whole
        call(state.pthread_mutex_unlock, state.mutex)
        return 0 if block == _FAILED else block + _HEADER
    block = call(state.calloc if is_zeroed else state.malloc, whole, 1)
    if not block:
        return 0
    header = pointer(block, np.int64)
    header[_SIZE], header[_KIND] = whole, _SMALL
    return block + _HEADER


@inlined
def _free(state: Any, data: int) -> None:
    block = data - _HEADER
    header = pointer(block, np.int64)
    if header[_KIND] == _SMALL:
        call(state.free, block)
        return
    call(state.pthread_mutex_lock, state.mutex)
    if header[_KIND] == _IN_MEMORY:
        state.in_memory -= header[_SIZE]
    else:
        state.on_disk -= header[_SIZE]
        if header[_NEXT]:
            pointer(header[_NEXT], np.int64)[_PREVIOUS] = header[_PREVIOUS]
        if header[_PREVIOUS]:
            pointer(header[_PREVIOUS], np.int64)[_NEXT] = header[_NEXT]
        else:
            state.first = header[_NEXT]
    call(state.pthread_mutex_unlock, state.mutex)
    call(state.munmap, block, header[_SIZE])


def build_malloc() -> Any:
    def malloc(address: int, size: int) -> Any:
        return _allocate(_state(address), size, False)

    return malloc


def build_calloc() -> Any:
    def calloc(address: int, count: int, size: int) -> Any:
        return _allocate(_state(address), count * size, True)

    return calloc


def build_realloc() -> Any:
    def realloc(address: int, old: int, size: int) -> Any:
        new = _allocate(_state(address), size, False)
        if new and old:
            memmove(new, old, min(size, pointer(old - _HEADER, np.int64)[_SIZE] - _HEADER))
            _free(_state(address), old)
        return new

    return realloc


def build_free() -> Any:
    def free(address: int, data: int, size: int) -> None:
        if data:
            _free(_state(address), data)

    return free


def build_trim() -> Any:
    """Build the kernel that takes the files' pages out of the process's resident memory. No data is lost."""

    def trim(address: int) -> None:
        state = _state(address)
        call(state.pthread_mutex_lock, state.mutex)
        block = state.first
        while block:
            size, following = pointer(block, np.int64)[_SIZE], pointer(block, np.int64)[_NEXT]
            call(state.madvise, block, size, _DROP)
            block = following
        call(state.pthread_mutex_unlock, state.mutex)

    return trim
