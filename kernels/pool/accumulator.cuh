// One thread's running reduction of COLUMNS columns, held in registers.
//
// The launcher defines Value, Sum, Wide and Result (the types that are stored, added, joined and written),
// COLUMNS, WEIGHTED, DECAYED, CVM, and for each reducer a PLANE_*: its place in the results, or -1 if unwanted.
#pragma once
#include "pool/launch.cuh"
#include "common/numbers.cuh"

#define EACH_COLUMN(c) _Pragma("unroll") for (int c = 0; c < COLUMNS; ++c)

constexpr bool WANTS_SUM = PLANE_SUM >= 0 || PLANE_MEAN >= 0 || PLANE_SQRT >= 0;
constexpr bool WANTS_MAX = PLANE_MAX >= 0, WANTS_MIN = PLANE_MIN >= 0;
constexpr bool WANTS_FIRST = PLANE_FIRST >= 0, WANTS_LAST = PLANE_LAST >= 0;
constexpr bool WANTS_STD = PLANE_STD >= 0;
// A piece's accumulator is stored whole, so the compiler cannot see that nothing reads these.
constexpr bool WANTS_WEIGHT_SUM = WEIGHTED && (PLANE_MEAN >= 0 || WANTS_STD);
constexpr bool WANTS_SQUARE_SUM = WEIGHTED && PLANE_SQRT >= 0;

// NaN wins in both, unlike in fmax and fmin.
__device__ inline Sum larger(Sum held, Sum next) { return next > held || next != next ? next : held; }
__device__ inline Sum smaller(Sum held, Sum next) { return next < held || next != next ? next : held; }

// Value-initialise it.
template <class Total, class Count>
struct Accumulator {
    Count count, unknown;
    double weight_sum, square_sum;
    double centre[WANTS_STD ? COLUMNS : 1], spread[WANTS_STD ? COLUMNS : 1];
    Total sum[WANTS_SUM ? COLUMNS : 1];
    Sum largest[WANTS_MAX ? COLUMNS : 1], smallest[WANTS_MIN ? COLUMNS : 1];
    Sum first[WANTS_FIRST ? COLUMNS : 1], last[WANTS_LAST ? COLUMNS : 1];

    __device__ double weights() const { return WEIGHTED ? weight_sum : double(count); }
    __device__ double squares() const { return WEIGHTED ? square_sum : double(count); }

    // Chan's update of column c's mean and squared deviations, by entries that are `share` of all weight.
    __device__ void blend(int c, double share, double their_centre, double their_spread) {
        const double distance = their_centre - centre[c];
        centre[c] = fma(distance, share, centre[c]);
        spread[c] = fma(distance * (weights() * share), distance, spread[c] + their_spread);
    }

    __device__ double share_of(double weight) const { return weight != 0 ? weight / (weights() + weight) : 0; }

    __device__ void add(const Sum (&vector)[COLUMNS], Sum weight) {
        const double size = fabs(double(weight)), share = share_of(size);
        EACH_COLUMN(c) {
            const Sum value = vector[c];
            if constexpr (WANTS_SUM && WEIGHTED) sum[c] = fma(weight, value, sum[c]);
            if constexpr (WANTS_SUM && !WEIGHTED) sum[c] += value;
            if constexpr (WANTS_MAX) largest[c] = count ? larger(largest[c], value) : value;
            if constexpr (WANTS_MIN) smallest[c] = count ? smaller(smallest[c], value) : value;
            if constexpr (WANTS_FIRST) first[c] = count ? first[c] : value;
            if constexpr (WANTS_LAST) last[c] = value;
            if constexpr (WANTS_STD) blend(c, share, value, 0);
        }
        count += 1;
        if constexpr (WANTS_WEIGHT_SUM) weight_sum += size;
        if constexpr (WANTS_SQUARE_SUM) square_sum = fma(size, size, square_sum);
    }

    // Takes in the piece that follows what this holds.
    __device__ void append(const Accumulator<Sum, int>& piece) {
        unknown += piece.unknown;
        if (piece.count == 0) return;
        const double share = share_of(piece.weights());
        EACH_COLUMN(c) {
            if constexpr (WANTS_SUM) sum[c] += piece.sum[c];
            if constexpr (WANTS_MAX) largest[c] = count ? larger(largest[c], piece.largest[c]) : piece.largest[c];
            if constexpr (WANTS_MIN) smallest[c] = count ? smaller(smallest[c], piece.smallest[c]) : piece.smallest[c];
            if constexpr (WANTS_FIRST) first[c] = count ? first[c] : piece.first[c];
            if constexpr (WANTS_LAST) last[c] = piece.last[c];
            if constexpr (WANTS_STD) blend(c, share, piece.centre[c], piece.spread[c]);
        }
        count += piece.count;
        weight_sum += piece.weight_sum;
        square_sum += piece.square_sum;
    }
};

using OnePiece = Accumulator<Sum, int>;
using ManyPieces = Accumulator<Wide, i64>;
