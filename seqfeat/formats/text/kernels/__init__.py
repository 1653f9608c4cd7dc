"""These modules are the sources of kernels. One is imported only when its kernel is not in the cache."""
