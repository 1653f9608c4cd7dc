"""The same primitives on the CPU and on CUDA."""
