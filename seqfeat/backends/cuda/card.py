"""One GPU: its channels and its loaded kernels."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from seqfeat.backends.cache import Loaded
from seqfeat.backends.cuda.compiler import Definitions, load_module
from seqfeat.backends.cuda.transfer import Channel, Channels
from seqfeat.backends.cuda.tuning import Grid
from seqfeat.errors import SeqfeatError

Kernels = Callable[[str], cupy.cuda.Function]  # a compiled source's, by name


class Card:
    def __init__(self, number: int) -> None:
        properties = runtime.getDeviceProperties(number)
        self.number = number
        self.model: str = properties["name"].decode()
        self.channels = Channels(number)
        self._architecture = properties["major"] * 10 + properties["minor"]
        self._modules: Loaded[Kernels] = Loaded()

    def kernels(self, source: str, definitions: Definitions) -> Kernels:
        def load() -> Kernels:
            with cupy.cuda.Device(self.number):
                return functools.cache(load_module(source, definitions, self._architecture).get_function)

        return self._modules.get((source, *definitions.items()), load)

    @contextmanager
    def explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
            raise SeqfeatError(
                f"cuda:{self.number} ({self.model}) failed with {error}. --device cpu runs without it."
            ) from error


@functools.cache
def card(number: int) -> Card:
    return Card(number)


def launch(
    channel: Channel,
    kernel: cupy.cuda.Function,
    layout: tuple[Grid, Grid],
    arguments: Sequence[Any],
    shared_bytes: int = 0,
) -> None:
    """Arguments are addresses and counts, all passed as 64 bits, or one-record arrays, passed by value."""
    values = tuple(value if isinstance(value, np.ndarray) else np.int64(value) for value in arguments)
    kernel(*layout, values, shared_mem=shared_bytes, stream=channel.stream)
