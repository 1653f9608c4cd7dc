"""These modules are Numba sources, which are imported only when a kernel is not in the cache."""

import functools

from seqfeat.jit import loader

kernel = functools.partial(loader.kernel, __name__)
