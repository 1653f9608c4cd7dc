"""This module finds out whether the tests that need a GPU can run."""

import functools

from seqfeat.backends import devices


@functools.cache
def why_no_gpu():
    try:
        devices.start_cuda("cuda")
    except devices.NoGpuError as error:
        return f"needs a GPU: {error}"
    return None
