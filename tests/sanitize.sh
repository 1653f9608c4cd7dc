#!/usr/bin/env bash
# Runs the kernels' GPU tests under each tool of NVIDIA's compute-sanitizer. Arguments replace the test files.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ $# = 0 ]; then
  set -- tests/test_{kernels,cuda,tables,paddle,real_data,embed,arith,graph,graph_inputs,gradients,jobs,python,history,filters}.py
fi
for tool in ${TOOLS:-memcheck racecheck initcheck synccheck}; do
  echo "== $tool"
  compute-sanitizer --tool "$tool" --error-exitcode 1 --force-blocking-launches \
    "${PYTHON:-python}" -m pytest -q -p tests.support.exact_allocations -m gpu "$@"
done
