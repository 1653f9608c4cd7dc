"""This package runs a plan, in this process or on a Dask cluster, and reports on it."""
