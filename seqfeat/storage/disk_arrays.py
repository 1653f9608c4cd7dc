"""`DiskArrays` puts NumPy's large arrays into memory-mapped files, once they have used up their room.

It replaces NumPy's allocator for a block of code, as NEP 49 allows. So the code in the block needs no change,
and computes the same bits. This serves whatever cannot be cut into partitions, such as a table or one key.
"""

import ctypes
import errno
import functools
import importlib
import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from seqfeat.context import smallest_on_disk
from seqfeat.errors import SeqfeatError
from seqfeat.jit import loader
from seqfeat.jit.allocator_state import FUNCTIONS, STATE

SMALLEST_BYTES, _ALWAYS_LARGE = 1 << 20, 32 << 20
_ARRAYS_IN_ROOM = 32  # an array that is smaller than this share of the room is not counted
_SET_HANDLER = 304  # the place of PyDataMem_SetHandler in NumPy's C API
_CAPSULE_NAME = b"mem_handler"
_SECONDS_BETWEEN_LOOKS, _SECONDS_OF_PATIENCE = 0.002, 2.0
_MAX_IN_A_ROW = 50
_ALLOCATORS: list["DiskArrays"] = []  # kept for good, since an array needs its allocator until it is freed


class _Handler(ctypes.Structure):
    """This is NumPy's PyDataMem_Handler."""

    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, ctypes.c_void_p) for name in ("state", "malloc", "calloc", "realloc", "free")),
    )


def spill_error(folder: object, error: OSError) -> SeqfeatError:
    is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    remedy = f"{'Make room there, or choose' if is_full else 'Choose'} another folder with --spill."
    return SeqfeatError(f"cannot spill to {folder}: {error.strerror or error}. {remedy}")


class DiskArrays:
    """This allocator keeps `room` bytes of arrays in memory, and the others in nameless files in `folder`."""

    def __init__(self, folder: Path, room: int) -> None:
        self._folder, self._room = folder, room
        pattern, libc = os.fsencode(folder.absolute() / "_array.XXXXXX"), ctypes.CDLL(None)
        self._buffers = {
            "pattern": ctypes.create_string_buffer(pattern),
            "name": ctypes.create_string_buffer(pattern),
            "mutex": ctypes.create_string_buffer(128),  # zeros are an unlocked mutex
        }
        self._state = state = np.zeros(1, STATE)
        for field, function in [*zip(FUNCTIONS, FUNCTIONS, strict=True), ("errno", "__errno_location")]:
            state[field] = ctypes.cast(getattr(libc, function), ctypes.c_void_p).value
        for field, buffer in self._buffers.items():
            state[field] = ctypes.addressof(buffer)
        state["name_bytes"], state["room"] = len(pattern) + 1, room
        state["smallest"] = max(SMALLEST_BYTES, min(_ALWAYS_LARGE, room // _ARRAYS_IN_ROOM))
        entries = (_kernel(name).entry for name in ("malloc", "calloc", "realloc", "free"))
        self._handler = _Handler(b"seqfeat", 1, loader.address(state), *entries)
        new_capsule = _python_function("PyCapsule_New", ctypes.py_object, *[ctypes.c_void_p] * 3)
        self._capsule = new_capsule(ctypes.addressof(self._handler), _CAPSULE_NAME, None)
        self._trim = _kernel("trim")
        _ALLOCATORS.append(self)

    @property
    def most_on_disk(self) -> int:
        """Return the most bytes that were in files at one time."""
        return int(self._state["most_on_disk"][0])

    @contextmanager
    def active(self) -> Iterator[None]:
        """Allocate the arrays of the block, and of the thread pools that it starts."""
        earlier = _handler_setter()(self._capsule)
        token = smallest_on_disk.set(int(self._state["smallest"][0]))
        try:
            yield
        except MemoryError as error:
            if number := int(self._state["failure"][0]):
                raise spill_error(self._folder, OSError(number, os.strerror(number))) from error
            raise
        finally:
            smallest_on_disk.reset(token)
            _handler_setter()(earlier)

    @contextmanager
    def trimmed(self) -> Iterator[None]:
        """Keep the files' pages from piling up in the resident memory, which Dask and schedulers watch."""
        is_over = threading.Event()
        watcher = threading.Thread(target=self._trim_until, args=[is_over], daemon=True)
        watcher.start()
        try:
            yield
        finally:
            is_over.set()
            watcher.join()

    def _trim_until(self, is_over: threading.Event) -> None:
        """Drop the pages whenever there are too many. Pause if they keep coming back, as in random reads."""
        allowed, in_a_row = max(self._room // 8, _ALWAYS_LARGE), 0
        with suppress(OSError):  # a system without /proc
            others = _resident_file_bytes()
            while not is_over.wait(
                _SECONDS_OF_PATIENCE if in_a_row >= _MAX_IN_A_ROW else _SECONDS_BETWEEN_LOOKS
            ):
                if self._state["on_disk"][0] and _resident_file_bytes() > others + allowed:
                    self._trim(loader.address(self._state))
                    # A mapped table may have grown too, and it is not ours to drop.
                    others, in_a_row = (
                        min(_resident_file_bytes(), others + allowed // 4),
                        in_a_row % _MAX_IN_A_ROW + 1,
                    )
                else:
                    in_a_row = 0


def _resident_file_bytes() -> int:
    return int(Path("/proc/self/statm").read_bytes().split()[2]) * mmap.PAGESIZE


def _kernel(name: str) -> loader.Kernel:
    return loader.kernel("seqfeat.jit", "allocator", f"build_{name}")


def _python_function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


@functools.cache
def _handler_setter() -> Any:
    """Return NumPy's function that sets the current context's allocator, and returns the earlier one."""
    contents = _python_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    api = contents(importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API, None)
    function = ctypes.cast(api, ctypes.POINTER(ctypes.c_void_p))[_SET_HANDLER]
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(function)
