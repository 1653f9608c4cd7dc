"""Numba sources. `native` imports them only when a kernel is not in the cache."""
