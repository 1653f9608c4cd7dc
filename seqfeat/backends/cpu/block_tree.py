"""A `BlockTree` reduces any range of a group's entries in a time that grows with the logarithm of its length.

Each group is cut into leaves, counted from its first entry, and every `FAN` nodes make a node of the next
level. A node has three partial results: its own, a prefix from its parent's start through itself, and a
suffix from itself to its parent's end.

    level 1   |           0           |           1           |
    level 0   | 0 | 1 | 2 | ... |  15 | 16 | 17 |  ...   | 31 | 32 | 33 |
    a range           [ suffix of 2   |   prefix of node 1    | prefix  ]

A range is joined from results that lie wholly inside it. So nothing is subtracted, no value outside the range
can touch it, and entries that are added to the group later change no bit.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqfeat.backends.cpu.kernels import kernel
from seqfeat.backends.cpu.reduce import thread_cuts
from seqfeat.backends.launch import record
from seqfeat.backends.reduction import PIECE
from seqfeat.context import parallel_map, thread_count
from seqfeat.data.arrays import Array, Positions, allocate, contiguous
from seqfeat.data.table import EmbeddingTable
from seqfeat.jit.loader import address, has_half_instructions

FAN_BITS, FAN = 4, 16
NO_ANCHOR = np.iinfo(np.int64).min
TREE = record("values zeros rows weights times levels", floats="half_lives_per_tick")
_WIDE_LEAF_BITS = 6  # a leaf of vectors has 64 entries, so that the tree is much smaller than they are
_PLANES = {"sum": ("sum",), "mean": ("sum",), "sqrt": ("sum",), "std": ("centre", "spread")}
_HEADER = 3  # the sum of the weights' sizes, the sum of their squares, and the time that ages count from


class TreeConfig(NamedTuple):
    """A config holds the choices that are compiled into a tree's kernels."""

    planes: tuple[str, ...]  # of a partial result, each with a value for each column
    width: int
    value_type: str | None = None  # None where every value is 1
    is_gathered: bool = False
    weight_type: str | None = None
    decayed: bool = False

    @classmethod
    def planes_for(cls, reducers: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(sorted({plane for name in reducers for plane in _PLANES.get(name, (name,))}))

    @property
    def has_header(self) -> bool:
        return bool(self.weight_type or self.decayed or "spread" in self.planes)

    @property
    def size(self) -> int:
        """Return the number of float64s in a partial result."""
        return _HEADER * self.has_header + len(self.planes) * self.width

    def start_of(self, plane: str) -> int:
        """Return where a plane starts in a partial result, or -1 if there is none."""
        return (
            _HEADER * self.has_header + self.planes.index(plane) * self.width if plane in self.planes else -1
        )

    @property
    def leaf_bits(self) -> int:
        return _WIDE_LEAF_BITS if self.width > 1 else 0

    @property
    def shortest(self) -> int:
        """Return the length from which a range takes the tree. Fewer vectors are faster to add one by one."""
        return PIECE + 1 if self.width > 1 else 0

    @property
    def bytes_per_entry(self) -> float:
        return 3 * 8 * self.size / (1 << self.leaf_bits) * FAN / (FAN - 1)


class Partials(NamedTuple):
    """These are the partial results of some ranges, with a row for each."""

    planes: dict[str, Array]
    weights: Array  # the sum of their sizes
    squares: Array
    anchors: Positions | None  # the time of the newest entry that has a weight, from which ages count


class BlockTree:
    """This tree is built and read on the host, whatever the device."""

    def __init__(
        self,
        reducers: tuple[str, ...],
        offsets: Positions,
        vectors: EmbeddingTable | None = None,
        rows: Positions | None = None,
        weights: Array | None = None,
        decay: tuple[Array, float] | None = None,
    ) -> None:
        """Build the tree of the groups between `offsets`. `decay` is the times, and the half-lives in a tick.

        An entry is one of the `vectors`, or with `rows` the one at its row, or with neither the number 1.
        """
        times, rate = decay or (None, 0.0)
        self.config = config = TreeConfig(
            TreeConfig.planes_for(reducers),
            1 if vectors is None else vectors.width,
            None if vectors is None else vectors.value_type,
            rows is not None,
            None if weights is None else weights.dtype.name,
            decay is not None,
        )
        offsets, self._entries = contiguous(offsets, np.int64), int(offsets[-1])
        if any(each is not None and len(each) != self._entries for each in (rows, weights, times)):
            raise ValueError("the rows, weights or times are not parallel to the entries")
        # A group's nodes start at its offset over their length, which no other group's whole nodes can reach.
        counts = [self._entries >> bits for bits in range(config.leaf_bits, 63, FAN_BITS)]
        self._nodes = (allocate if config.width == 1 else np.empty)((sum(counts), 3, config.size), np.float64)
        levels = address(self._nodes) + np.cumsum([0, *counts]) * 3 * 8 * config.size
        arrays = [
            vectors.values if vectors else None,
            np.zeros(config.width + 1),
            rows,
            weights,
            times,
            levels,
        ]
        self._held = [None if each is None else contiguous(each) for each in arrays]
        self._record = np.array(
            [(*(0 if each is None else address(each) for each in self._held), rate)], TREE
        )
        build = kernel("block_tree", "build_builder", config, has_half_instructions())

        def fill(groups: tuple[int, int]) -> None:
            scratch = np.zeros(config.size)
            build(address(self._record), address(offsets), *groups, address(scratch))

        cuts = thread_cuts(np.diff(offsets), config.size, thread_count())
        parallel_map(fill, list(pairwise(cuts)), thread_count())

    def reduce(self, bases: Positions, starts: Positions, ends: Positions) -> Partials:
        """Reduce ranges of at least `config.shortest` entries. `bases` are the offsets of their groups."""
        config, bounds = self.config, [contiguous(each, np.int64) for each in (bases, starts, ends)]
        lengths = ends - starts
        is_inside = (
            bases.min(initial=0) >= 0 and (bases <= starts).all() and ends.max(initial=0) <= self._entries
        )
        if not is_inside or lengths.min(initial=config.shortest) < config.shortest:
            raise ValueError("a range lies outside its group, or is too short for the tree")
        out, scratch = allocate((len(starts), config.size), np.float64), np.zeros(config.size)
        reduce = kernel("block_tree", "build_reducer", config, has_half_instructions())
        reduce(address(self._record), *map(address, bounds), len(out), address(out), address(scratch))
        planes = {name: out[:, config.start_of(name) :][:, : config.width] for name in config.planes}
        if not config.has_header:
            return Partials(planes, lengths, lengths, None)
        return Partials(planes, out[:, 0], out[:, 1], out[:, 2].view(np.int64) if config.decayed else None)
