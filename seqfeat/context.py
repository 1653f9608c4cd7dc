"""A `RunContext` holds what all parts of one run share: its threads, its files, and notes for its report."""

import contextvars
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self, TypeVar

from seqfeat.errors import SeqfeatError, SeqfeatWarning
from seqfeat.machine import available_memory, available_threads

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

Item = TypeVar("Item")
Result = TypeVar("Result")
# The edge list that a column belongs to, or None for the input; the column's name; and what decoded it.
DecodedColumn = tuple[str | None, str, str]

_current: contextvars.ContextVar["RunContext | None"] = contextvars.ContextVar("seqfeat", default=None)
_spelling: contextvars.ContextVar[Callable[[str], str]] = contextvars.ContextVar("spelling", default=str)
# Inside `DiskArrays.active`, the bytes from which an array may be put in a file.
smallest_on_disk: contextvars.ContextVar[int | None] = contextvars.ContextVar("on_disk", default=None)


class RunContext:
    """Each run has its own context, so runs on different threads do not see each other's warnings."""

    def __init__(self, threads: int | None = None, memory: int | None = None) -> None:
        self.threads, self.memory = threads or available_threads(), memory
        self.decoded_rows: Counter[DecodedColumn] = Counter()
        self.watched: dict[Any, str] = {}  # the state of each file that it reads, when it was opened
        self.largest_page = 0, ""  # the bytes and the file of the largest Parquet page that was measured
        self._warnings: dict[str, None] = {}
        self._lock = threading.Lock()

    @property
    def warnings(self) -> list[str]:
        """Return each message once, in the order in which they arose."""
        return list(self._warnings)

    @contextmanager
    def active(self) -> Iterator[Self]:
        """Make this the context of the calling thread, and of the thread pools that it starts."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)


def warn(*messages: str) -> None:
    """Add warnings to the current run's. Outside a run, they are issued to the Python caller at once."""
    if context := _current.get():
        context._warnings.update(dict.fromkeys(messages))
    else:
        issue_warnings(messages)


def note_decoders(rows: Mapping[DecodedColumn, int]) -> None:
    """Add to the rows that each decoder has decoded of each column in the current run, if there is one."""
    if context := _current.get():
        with context._lock:
            context.decoded_rows.update(rows)


def note_page(size: int, file: str) -> None:
    """Take note of a page that a decoder must hold whole."""
    if context := _current.get():
        with context._lock:
            context.largest_page = max(context.largest_page, (size, file))


def watched_files() -> dict[Any, str] | None:
    """Return the files that the current run watches for changes, or None outside a run."""
    context = _current.get()
    return context.watched if context else None


def issue_warnings(messages: Iterable[str]) -> None:
    """Issue each message as a `SeqfeatWarning`, attributed to the line that called into this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(("seqfeat.", "contextlib")):
        frame, level = frame.f_back, level + 1
    for message in messages:
        warnings.warn(_spelling.get()(message), SeqfeatWarning, stacklevel=level)


@contextmanager
def spelt(spell: Callable[[str], str]) -> Iterator[None]:
    """Reword the errors and the Python warnings that leave the block. It serves as a decorator too."""
    token = _spelling.set(spell)
    try:
        yield
    except SeqfeatError as error:
        error.args = (spell(str(error)),)
        raise
    finally:
        _spelling.reset(token)


def thread_count() -> int:
    """Return how many threads the current run may use."""
    context = _current.get()
    return context.threads if context else available_threads()


def room_for_parsed_rows() -> int:
    """Return how many bytes of a file's rows a reader may keep, to spare decoding them a second time."""
    context = _current.get()
    return ((context and context.memory) or available_memory()) // 8


def thread_pool(threads: int | None = None) -> "ThreadPoolExecutor":
    """Return a new pool whose threads belong to the current run. A kept pool would hang after a fork."""
    from concurrent.futures import ThreadPoolExecutor  # here, as it would slow `--help`

    def inherit(context: contextvars.Context) -> None:
        for variable, value in context.items():
            variable.set(value)

    return ThreadPoolExecutor(threads or thread_count(), "", inherit, (contextvars.copy_context(),))


def parallel_map(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """Return `work` of each item, in order, computed on up to `threads` threads."""
    if threads == 1 or len(items) <= 1:
        return list(map(work, items))
    with thread_pool(threads) as pool:
        return list(pool.map(work, items))
