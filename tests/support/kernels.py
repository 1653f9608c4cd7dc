"""These helpers call a back end's pooling kernel directly."""

import numpy as np

from seqfeat.backends.interface import Reduction, Segments


def every_16_bit_value(backend, dtype):
    bits = np.arange(2**16, dtype=np.uint16).reshape(-1, 8)
    rows = np.arange(len(bits))
    pooled = backend.pooler(None).pool(Reduction(("first",)), [Segments(rows, rows + 1, bits.view(dtype))])
    return bits, pooled.results["first"][0]
