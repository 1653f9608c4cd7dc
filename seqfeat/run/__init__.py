"""Runs a planned job, in this process or on a Dask cluster, and reports on it."""
