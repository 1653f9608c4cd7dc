"""Two matrices, value by value, in blocks that stay in the processor's cache."""

from collections.abc import Callable

import numpy as np

from seqfeat.backends.reduction import Operand, work_type
from seqfeat.data.arrays import Array


def _divide(left: Array, right: Array) -> Array:
    """Integers round toward zero."""
    quotient: Array = left / right if left.dtype.kind == "f" else (left - np.fmod(left, right)) // right
    return quotient


_OPERATORS: dict[str, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "equal": np.equal,
    "gate": lambda left, right: np.where(right != 0, left, 0),
}


def combine_block(operator: str, left: Operand, right: Operand, results: Array, rows: slice) -> None:
    work = work_type(left.values.dtype.name, right.values.dtype.name, results.dtype.name)
    lefts = _take(left, rows, work)
    with np.errstate(all="ignore"):
        results[rows] = _OPERATORS[operator](lefts, _take(right, rows, work)) if len(right.values) else lefts
        if right.rows is not None:
            unpaired = np.flatnonzero(right.rows[rows] < 0)
            results[rows][unpaired] = lefts[unpaired]


def _take(operand: Operand, rows: slice, dtype: str) -> Array:
    taken = operand.values[rows] if operand.rows is None else operand.values.take(operand.rows[rows], axis=0)
    return taken.astype(dtype, copy=False)
