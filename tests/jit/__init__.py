"""These tests cover the cache of compiled kernels."""
