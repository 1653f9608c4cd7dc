"""The CPU back end: Numba kernels, called without the interpreter lock."""
