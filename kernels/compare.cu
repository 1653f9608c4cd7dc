// Each segment's entries against its target: their cosines, and how many are the target itself.
//
//     threadIdx.y     | entries 0, 32, ... | entries 1, 33, ... | ... |  one warp for each segment
//
// The lanes' totals meet in a fixed tree, so the order of additions depends on nothing but the segment.
// The launcher defines Value, Weight, PACK (values per load), COSINES, WEIGHTED and DECAYED.
#include "common/decay.cuh"
#include "common/numbers.cuh"

// seqfeat/backends/launch.py fills this in, field for field.
struct Comparison {
    const Value* values;
    const int64* entries;  // rows of `values`; a negative one is a vector of zeros
    const Weight* weights;
    const int64* times;
    const int64 *starts, *ends, *anchors;
    const int64* targets;  // a negative one is compared with nothing
    double* results;       // [4][segments]: the largest cosine, and the weighted sums of cosines, weights and matches
    int64 segments, width, entry_count;
    double half_lives_per_tick;
};

static_assert(sizeof(Comparison) == COMPARISON_BYTES, "the launcher's records differ");
constexpr int LANES = 32;

__device__ inline double larger(double held, double next) { return next > held || next != next ? next : held; }

template <class Join>
__device__ inline double over_lanes(double value, Join join) {
    for (int distance = LANES / 2; distance; distance /= 2) value = join(value, __shfl_down_sync(~0u, value, distance));
    return value;
}

// Of `row` with `other`, and with itself.
__device__ inline double2 products(const Comparison& call, int64 row, int64 other) {
    double2 sums{0, 0};
    for (int64 column = 0; column < call.width; column += PACK) {
        const auto own = load<PACK, false>(call.values + row * call.width + column);
        const auto theirs = load<PACK, false>(call.values + other * call.width + column);
#pragma unroll
        for (int c = 0; c < PACK; ++c) {
            const double value = widen(own.at[c]);
            sums.x = fma(value, double(widen(theirs.at[c])), sums.x);
            sums.y = fma(value, value, sums.y);
        }
    }
    return sums;
}

extern "C" __global__ void compare(const Comparison call) {
    const int64 segment = int64(blockIdx.x) * blockDim.y + threadIdx.y;
    if (segment >= call.segments) return;
    const int64 target = call.targets[segment], end = target < 0 ? 0 : call.ends[segment];
    const double target_square = COSINES && target >= 0 ? products(call, target, target).y : 0;

    double largest = -1, cosines = 0, weights = 0, matches = 0;
    for (int64 position = call.starts[segment] + threadIdx.x; position < end; position += LANES) {
        const int64 row = call.entries[position];
        double weight = WEIGHTED ? call.weights[position] : 1;
        if (DECAYED) weight *= decay(call.times[position], call.anchors[segment], call.half_lives_per_tick);
        const double2 sums = COSINES && row >= 0 ? products(call, row, target) : double2{0, 0};
        const double squares = sums.y * target_square, cosine = squares == 0 ? 0 : sums.x / sqrt(squares);
        largest = larger(largest, cosine);
        cosines += weight * cosine;
        weights += fabs(weight);
        matches += row == target ? weight : 0;
    }
    auto add = [](double left, double right) { return left + right; };
    const double totals[] = {
        over_lanes(largest, [](double left, double right) { return larger(left, right); }),
        over_lanes(cosines, add), over_lanes(weights, add), over_lanes(matches, add),
    };
    if (threadIdx.x > 0) return;
    for (int plane = 0; plane < 4; ++plane) call.results[plane * call.segments + segment] = totals[plane];
}
