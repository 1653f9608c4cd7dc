"""What an entry's weight is multiplied by for its age, as in kernels/decay.cuh."""

from typing import Any

import numpy as np

from seqfeat.jit.memory import inlined


@inlined
def decay(time: int, anchor: int, half_lives_per_tick: float) -> Any:
    age = np.uint64(anchor) - np.uint64(time) if time < anchor else np.uint64(0)
    return np.exp2(-np.float64(age) * half_lives_per_tick)
