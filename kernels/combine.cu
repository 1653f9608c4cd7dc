// Two matrices, value by value: threadIdx.y picks a row of the result, and threadIdx.x strides along it.
//
// The launcher defines Left, Right, Work and Result: the types that are read, computed in and written.
#include "common/numbers.cuh"
#include "common/operators.cuh"

// Null `rows` stand for 0, 1, 2, ... A negative right row leaves the left one as it is.
extern "C" __global__ void combine(
    const Left* left, const int64* left_rows, const Right* right, const int64* right_rows, int64 right_width,
    Result* results, int64 rows, int64 width
) {
    const int64 row = int64(blockIdx.x) * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    const int64 left_row = left_rows ? left_rows[row] : row, right_row = right_rows ? right_rows[row] : row;
    for (int64 column = threadIdx.x; column < width; column += blockDim.x) {
        Work value = widen(left[left_row * width + column]);
        if (right_row >= 0) {
            value = apply<Work>(value, widen(right[right_row * right_width + min(column, right_width - 1)]));
        }
        round_into(results[row * width + column], value);
    }
}
