"""Launches kernels/combine.cu."""

from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.device import CudaDevice, launch
from seqfeat.backends.cuda.transfer import address_of
from seqfeat.backends.interface import Operand, work_type
from seqfeat.data.arrays import Array


def combine(card: CudaDevice, operator: str, left: Operand, right: Operand, result_type: str) -> Array:
    rows, width, right_width = left.length, left.values.shape[1], right.values.shape[1]
    if right.length != rows or right_width not in (1, width):
        raise ValueError("the operands differ in shape")
    if any(picked is not None and picked.dtype != "int64" for picked in (left.rows, right.rows)):
        raise TypeError("rows are picked by int64")
    results = card.empty((rows, width), result_type)
    if rows:
        types = (left.values.dtype.name, right.values.dtype.name, result_type)
        kernel = card.kernels("combine.cu", definitions(operator, *types))("combine")
        held = [None if array is None else card.to_device(array) for array in (*left, *right)]
        addresses = [0 if array is None else address_of(array) for array in held]
        (blocks, _, _), block = tuning.grid_and_block(rows, width)
        with card.channels.borrow() as channel:
            arguments = [*addresses, right_width, address_of(results), rows, width]
            launch(channel.stream, kernel, ((blocks, 1, 1), block), arguments)
    return results


def definitions(operator: str, left: str, right: str, result: str) -> dict[str, str]:
    work = work_type(left, right, result)
    return {"OPERATOR": operator.upper(), "Left": left, "Right": right, "Work": work, "Result": result}
