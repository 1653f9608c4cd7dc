"""Every option, declared once. Flags, job-file keys and Python's arguments are all checked here.

Nothing in this package imports NumPy or pyarrow, so that `--help` stays quick.
"""
