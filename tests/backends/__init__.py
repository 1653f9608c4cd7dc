"""These tests cover the back ends and their kernels."""
