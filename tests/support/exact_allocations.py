"""This pytest plugin serves compute-sanitizer, which cannot see a stray access inside one allocation.

It gives every array an allocation of its own, with no byte to spare.
"""

import cupy

from seqfeat.backends.cuda.stream import ChunkStream


def upload_apart(self, arrays, together=ChunkStream.upload):
    return [together(self, [array])[0] for array in arrays]


ChunkStream.upload = upload_apart
cupy.cuda.set_allocator(None)
