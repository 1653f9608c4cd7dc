"""The CUDA back end: the kernels in kernels/, compiled on demand and launched through CuPy."""
