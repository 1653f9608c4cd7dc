#!/usr/bin/env bash
# Runs the kernels' GPU tests under each tool of NVIDIA's compute-sanitizer. Arguments replace the test files.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ $# = 0 ]; then
  set -- tests/backends/test_{kernels,cuda,gpu_decoder}.py tests/ops/test_{embed,arith,graph,graph_hops,gradients,history,hashing,quantized,cvm}.py \
    tests/inputs/test_{tables,table_values_and_keys,graphs,filters}.py tests/e2e/test_{paddle,real_data}.py \
    tests/run/test_{jobs,graphs_in_jobs}.py tests/api/test_python_api.py
fi
export SEQFEAT_NVCOMP=0 # its kernels are not ours to mend, and they read memory that they have not written
for tool in ${TOOLS:-memcheck racecheck initcheck synccheck}; do
  echo "== $tool"
  compute-sanitizer --tool "$tool" --error-exitcode 1 --force-blocking-launches \
    "${PYTHON:-python}" -m pytest -q -p tests.support.exact_allocations -m gpu -k "not nvcomp" "$@"
done
