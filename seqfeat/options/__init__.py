"""This package declares every option, and checks flags, job keys and Python arguments against it.

Nothing in this package imports NumPy or pyarrow, so that `--help` stays quick.
"""
