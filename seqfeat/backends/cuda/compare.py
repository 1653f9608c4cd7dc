"""Launches kernels/compare.cu."""

import numpy as np

from seqfeat.backends.comparison import Comparison
from seqfeat.backends.cuda import tuning
from seqfeat.backends.cuda.device import CudaDevice, launch
from seqfeat.backends.cuda.transfer import room_for
from seqfeat.backends.interface import Compared
from seqfeat.data.arrays import allocate, is_on_host


def compare(card: CudaDevice, call: Comparison, table_address: int) -> Compared:
    results = allocate(call.result_shape, np.float64)
    if results.size:
        kernel = card.kernels("compare.cu", tuning.comparison_definitions(call))("compare")
        input_bytes = room_for(
            array.nbytes for array in call.arrays if array is not None and is_on_host(array)
        )
        with card.channels.borrow() as channel:
            channel.reset(max(input_bytes, results.nbytes), input_bytes + room_for([results.nbytes]))
            record = call.describe(channel.stage, table_address)
            channel.send()
            record["results"] = address = channel.scratch(results.nbytes)
            launch(channel.stream, kernel, tuning.grid_and_block(len(call.starts), tuning.WARP), [record])
            channel.receive([(address, results)])
    return Compared(*results)
