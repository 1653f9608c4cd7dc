// Orders a block's segments from long to short.
//
// A warp runs as long as its longest segment. With lengths as skewed as real histories, neighbours in row order
// would leave most of its threads idle.
#pragma once

__device__ inline int thread_in_block() { return threadIdx.y * blockDim.x + threadIdx.x; }
#define EACH_IN_BLOCK(i, count) for (int i = thread_in_block(); i < (count); i += blockDim.x * blockDim.y)

// A counting sort of 0 .. count - 1 by `steps(i)`, most first. Ties fall in any order. Every thread must call it.
template <class Function>
__device__ inline const unsigned short* longest_first(int count, Function steps) {
    constexpr int CLASSES = 32;
    __shared__ int sizes[CLASSES], next[CLASSES];
    __shared__ unsigned short order[MAX_ROWS_PER_BLOCK];
    auto class_of = [&](int i) { return max(CLASSES - 1 - steps(i), 0); };

    EACH_IN_BLOCK(c, CLASSES) sizes[c] = 0;
    __syncthreads();
    EACH_IN_BLOCK(i, count) atomicAdd(&sizes[class_of(i)], 1);
    __syncthreads();
    EACH_IN_BLOCK(c, CLASSES) {
        int before = 0;
        for (int longer = 0; longer < c; ++longer) before += sizes[longer];
        next[c] = before;
    }
    __syncthreads();
    EACH_IN_BLOCK(i, count) order[atomicAdd(&next[class_of(i)], 1)] = i;
    __syncthreads();
    return order;
}
