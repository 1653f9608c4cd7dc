"""Ragged Parquet columns to dense features. The names in `__all__` are public, and no others."""

import importlib

TYPE_CHECKING = False
if TYPE_CHECKING:
    from seqfeat.api.graphs import graph, graph_grad
    from seqfeat.api.job import Job
    from seqfeat.api.sequences import arith, embed, embed_grad, pool
    from seqfeat.api.table import Table
    from seqfeat.errors import DataError, SeqfeatError, SeqfeatWarning, UsageError

__version__ = "0.4.0"
__all__ = [
    "DataError",
    "Job",
    "SeqfeatError",
    "SeqfeatWarning",
    "Table",
    "UsageError",
    "__version__",
    "arith",
    "embed",
    "embed_grad",
    "graph",
    "graph_grad",
    "pool",
]

# Loaded on first use, so that the command line starts without NumPy and pyarrow.
_HOMES = {
    "errors": ("DataError", "SeqfeatError", "SeqfeatWarning", "UsageError"),
    "api.job": ("Job",),
    "api.table": ("Table",),
    "api.sequences": ("arith", "embed", "embed_grad", "pool"),
    "api.graphs": ("graph", "graph_grad"),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
