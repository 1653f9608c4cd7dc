"""This module launches kernels/combine.cu."""

import numpy as np

from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.device import CudaDevice
from seqfeat.backends.reduction import Operand, work_type
from seqfeat.data.arrays import Array, contiguous


def combine(gpu: CudaDevice, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
    """Compute `left OPERATOR right`, as `Backend.combine` describes."""
    rows, width, right_width = left.length, left.values.shape[1], right.values.shape[1]
    if right.length != rows or right_width not in (1, width):
        raise ValueError("the operands differ in shape")
    if any(picked is not None and picked.dtype != "int64" for picked in (left.rows, right.rows)):
        raise TypeError("rows are picked by int64")
    results = gpu.empty((rows, width), result_type)
    if rows:
        types = (left.values.dtype.name, right.values.dtype.name, result_type)
        kernel = gpu.kernels("combine.cu", definitions(operator, *types))("combine")
        operands = [None if array is None else gpu.upload([array])[0] for array in (*left, *right)]
        (blocks, _, _), block = tuning.grid_and_block(rows, width)
        gpu.launch(kernel, ((blocks, 1, 1), block), [*operands, right_width, results, rows, width])
    return results


def cast_floats(gpu: CudaDevice, numbers: Array, dtype: str) -> Array:
    """Convert numbers of any shape, by multiplying them by one."""
    column = contiguous(numbers).reshape(-1, 1)
    ones = Operand(np.ones((1, 1), numbers.dtype), gpu.zeros((len(column),), np.int64))
    return combine(gpu, "mul", Operand(column), ones, dtype).reshape(numbers.shape)


def definitions(operator: str, left: str, right: str, result: str) -> dict[str, str]:
    work = work_type(left, right, result)
    return {"OPERATOR": operator.upper(), "Left": left, "Right": right, "Work": work, "Result": result}
