// What the kernels that compare entries with a target are told, and the products that a cosine is made of.
//
// The launcher defines Weight, and what common/rows.cuh needs.
#pragma once
#include "common/rows.cuh"

// seqfeat/backends/launch.py fills this in, field for field.
struct Comparison {
    const Value* values;
    const int64* entries;  // rows of `values`; a negative one is a vector of zeros
    const Weight* weights;
    const int64* times;
    const int64 *starts, *ends, *anchors;
    const int64* targets;  // a negative one is compared with nothing
    const int64* offsets;  // of each segment's results, in a search
    double* results;       // each kernel says what they are
    int64* found;
    int64 segments, width, entry_count, bins;
    double half_lives_per_tick;
};

static_assert(sizeof(Comparison) == COMPARISON_BYTES, "the launcher's records differ");
constexpr int LANES = 32;

// The products of `row` with `other` and with itself, over every STEPth pack from the pack `first` on.
template <int STEP>
__device__ inline double2 products(const Comparison& call, int64 row, int64 other, int first) {
    double2 sums{0, 0};
    const int64 stride = stride_of(call.width);
    const Value *own_row = call.values + row * stride, *their_row = call.values + other * stride;
    const Scaling own_scaling = load_scaling(own_row + stride), their_scaling = load_scaling(their_row + stride);
#pragma unroll 4
    for (int column = first * PACK; column < call.width; column += STEP * PACK) {
        const auto own = load_stored<false>(own_row + place_of(column));
        const auto theirs = load_stored<false>(their_row + place_of(column));
#pragma unroll
        for (int c = 0; c < PACK; ++c) {
            const double value = value_of(own, c, own_scaling);
            sums.x = fma(value, double(value_of(theirs, c, their_scaling)), sums.x);
            sums.y = fma(value, value, sums.y);
        }
    }
    return sums;
}

__device__ inline double cosine_of(double2 sums, double target_square) {
    const double squares = sums.y * target_square;
    return squares == 0 ? 0 : sums.x / sqrt(squares);
}
