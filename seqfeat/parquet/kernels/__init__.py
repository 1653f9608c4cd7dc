"""These modules are the sources of kernels. One is imported only when its kernel is not in the cache."""

import functools

from seqfeat.jit import loader

kernel = functools.partial(loader.kernel, __name__)
