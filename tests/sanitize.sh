#!/usr/bin/env bash
# Runs the kernels' GPU tests under each tool of NVIDIA's compute-sanitizer. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
for tool in ${TOOLS:-memcheck racecheck initcheck synccheck}; do
  echo "== $tool"
  compute-sanitizer --tool "$tool" --error-exitcode 1 \
    "${PYTHON:-python}" -m pytest -q -p tests.exact_allocations -m gpu \
    tests/test_kernels.py tests/test_cuda.py tests/test_tables.py tests/test_paddle.py tests/test_real_data.py "$@"
done
