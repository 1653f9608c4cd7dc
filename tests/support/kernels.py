"""These helpers call a back end's pooling kernel directly."""

import numpy as np

from seqfeat.backends.reduction import Pooled, Reduction, Segments


def pool(backend, table, reduction, slots):
    return on_host(backend, backend.pooler(table).pool(reduction, slots))


def on_host(backend, pooled):
    results = {name: backend.to_host(values) for name, values in pooled.results.items()}
    return Pooled(results, backend.to_host(pooled.counts), backend.to_host(pooled.unknown))


def every_16_bit_value(backend, dtype):
    bits = np.arange(2**16, dtype=np.uint16).reshape(-1, 8)
    rows = np.arange(len(bits))
    pooled = pool(backend, None, Reduction(("first",)), [Segments(rows, rows + 1, bits.view(dtype))])
    return bits, pooled.results["first"][0]
