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

// One number for each pair of rows, or 0 for a negative right row. blockDim.x is a power of two, up to a warp.
// The lanes' sums meet in a fixed tree, so the order of additions depends on nothing but the width.
extern "C" __global__ void products(
    const Left* left, const int64* left_rows, const Right* right, const int64* right_rows, int64 right_width,
    Result* results, int64 rows, int64 width
) {
    // Threads past the end repeat the last row, because every lane must take part in the shuffles.
    const int64 own_row = int64(blockIdx.x) * blockDim.y + threadIdx.y, row = min(own_row, rows - 1);
    const int64 left_row = left_rows ? left_rows[row] : row, right_row = right_rows ? right_rows[row] : row;
    double sums[3] = {};  // left times right, and the squares of each
    for (int64 column = threadIdx.x; column < width && right_row >= 0; column += blockDim.x) {
        const double x = widen(left[left_row * width + column]);
        const double y = widen(right[right_row * right_width + min(column, right_width - 1)]);
        sums[0] = fma(x, y, sums[0]), sums[1] = fma(x, x, sums[1]), sums[2] = fma(y, y, sums[2]);
    }
    for (int distance = blockDim.x / 2; distance; distance /= 2) {
#pragma unroll
        for (int k = 0; k < (OPERATOR == COSINE ? 3 : 1); ++k) sums[k] += __shfl_xor_sync(~0u, sums[k], distance);
    }
    const double lengths = OPERATOR == COSINE ? sqrt(sums[1]) * sqrt(sums[2]) : 1;
    if (own_row < rows && threadIdx.x == 0) round_into(results[row], lengths == 0 ? 0.0 : sums[0] / lengths);
}
