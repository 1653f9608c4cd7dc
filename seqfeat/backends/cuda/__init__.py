"""This package is the CUDA back end, and the only one that imports CuPy."""
