"""A kernel's cache key covers the files that it imports or includes, and no others."""

import pytest

from seqfeat.jit.cache import hash_cuda_sources, hash_python_sources

PYTHON = {
    "seqfeat/kernels/pool.py": """
import seqfeat.plain
from numpy import int64
from seqfeat.direct import A
from seqfeat.kernels import (
    CONSTANT,
    sibling,
)
# import seqfeat.mentioned

def build():
    from seqfeat.lazy import B
""",
    "seqfeat/plain.py": "",
    "seqfeat/direct.py": "from seqfeat.deep.indirect import A\n",
    "seqfeat/deep/indirect.py": "from seqfeat.direct import A\n",  # a cycle
    "seqfeat/kernels/__init__.py": "CONSTANT = 1\n",
    "seqfeat/kernels/sibling.py": "",
    "seqfeat/lazy.py": "",
}
OTHER_PYTHON = {
    "seqfeat/kernels/neighbour.py": "",
    "seqfeat/deep/neighbour.py": "",
    "seqfeat/mentioned.py": "",
    "seqfeat/user.py": "from seqfeat.kernels.pool import build\n",
}
CUDA = {
    "ops/pool.cu": '#include <cuda_fp16.h>\n#include "beside.cuh"\n// #include "mentioned.cuh"\n',
    "ops/beside.cuh": '#ifdef WIDE\n  #include "top.cuh"\n#endif\n',
    "top.cuh": '#include "ops/beside.cuh"\n',  # a cycle
}
OTHER_CUDA = {"ops/neighbour.cuh": "", "beside.cuh": "", "mentioned.cuh": ""}


def save_sources(root):
    for name, text in (PYTHON | OTHER_PYTHON | CUDA | OTHER_CUDA).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def keys(root):
    return hash_python_sources(root, "seqfeat.kernels.pool"), hash_cuda_sources(root, "ops/pool.cu")


@pytest.mark.parametrize("name", [*PYTHON, *OTHER_PYTHON, *CUDA, *OTHER_CUDA])
def test_an_edit_changes_the_key_only_of_a_kernel_that_uses_the_file(tmp_path, name):
    python, cuda = keys(save_sources(tmp_path))
    (tmp_path / name).write_text((tmp_path / name).read_text() + "edited\n")
    new_python, new_cuda = keys(tmp_path)
    assert (new_python != python, new_cuda != cuda) == (name in PYTHON, name in CUDA)


def test_the_key_does_not_depend_on_where_the_package_is(tmp_path):
    assert keys(save_sources(tmp_path / "here")) == keys(save_sources(tmp_path / "there"))
