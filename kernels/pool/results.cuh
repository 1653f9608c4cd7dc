// Turns a finished accumulator into each wanted reducer's result, and stores it.
#pragma once
#include "pool/accumulator.cuh"

// Applies the launch's blend to the results that begin `at` values into their plane.
__device__ inline void blend(const Launch& launch, i64 at, Pack<Result, PACK>& pack) {
#if BLENDED
    auto mixed = [&](Result own, Result theirs, const void* matrix) {
        auto values = load<PACK, false>(static_cast<const Result*>(matrix) + at);
#pragma unroll
        for (int c = 0; c < PACK; ++c) values.at[c] = fma(own, pack.at[c], theirs * values.at[c]);
        return values;
    };
    if (launch.into_result) pack = mixed(launch.result_own, launch.result_theirs, launch.into_result);
    if (launch.into_total) {
        Result* totals = static_cast<Result*>(launch.results) + launch.segments * launch.width;
        *reinterpret_cast<Pack<Result, PACK>*>(totals + at) = mixed(launch.total_own, launch.total_theirs, launch.into_total);
    }
#endif
}

// `result(c)` is column `column + c`. Where nothing was pooled the empty value stands in.
template <class Function>
__device__ inline void store_plane(
    const Launch& launch, int plane, i64 segment, int column, bool pooled, Function result
) {
    Result* out = static_cast<Result*>(launch.results) + (plane * launch.segments + segment) * launch.width;
    Result empty;
    round_into(empty, launch.empty);
#pragma unroll
    for (int first = 0; first < COLUMNS; first += PACK) {
        Pack<Result, PACK> pack;
#pragma unroll
        for (int c = 0; c < PACK; ++c) {
            pack.at[c] = empty;
            if (pooled) round_into(pack.at[c], result(first + c));
        }
        if (column + first < launch.width) {
            blend(launch, segment * launch.width + column + first, pack);
            *reinterpret_cast<Pack<Result, PACK>*>(out + column + first) = pack;
        }
    }
}

template <class Total, class Count>
__device__ inline void store_results(
    const Launch& launch, i64 segment, int column, const Accumulator<Total, Count>& all
) {
    static_assert(!CVM || COLUMNS >= 2, "one thread needs both the shows and the clicks");
    if (column == 0) {
        launch.counts[segment] = all.count;
        launch.unknown[segment] = all.unknown;
    }
    auto store = [&](int plane, bool pooled, auto result) {
        store_plane(launch, plane, segment, column, pooled, result);
    };
    const bool any = all.count > 0;
    if constexpr (PLANE_SUM >= 0) {
        auto scaled = [&](int c) { return DECAYED ? Total(all.sum[c] * launch.scales[segment]) : all.sum[c]; };
        auto padded = [&](int c) { return scaled(c) + Total(launch.pad_value); };
        store(PLANE_SUM, any || launch.has_pad_value, [&](int c) {
            if (!CVM || column > 0 || c > 1) return padded(c);
            const double log_shows = log1p(double(padded(0)));
            return Total(c == 0 ? log_shows : log1p(double(padded(c))) - log_shows);
        });
    }
    if constexpr (PLANE_MEAN >= 0) {
        store(PLANE_MEAN, all.weights() != 0, [&](int c) { return all.sum[c] / Total(all.weights()); });
    }
    if constexpr (PLANE_SQRT >= 0) {
        const Total root = sqrt(all.squares());
        store(PLANE_SQRT, all.squares() != 0, [&](int c) { return all.sum[c] / root; });
    }
    if constexpr (WANTS_MAX) store(PLANE_MAX, any, [&](int c) { return all.largest[c]; });
    if constexpr (WANTS_MIN) store(PLANE_MIN, any, [&](int c) { return all.smallest[c]; });
    if constexpr (WANTS_FIRST) store(PLANE_FIRST, any, [&](int c) { return all.first[c]; });
    if constexpr (WANTS_LAST) store(PLANE_LAST, any, [&](int c) { return all.last[c]; });
    if constexpr (WANTS_STD) {
        store(PLANE_STD, all.weights() != 0, [&](int c) { return sqrt(all.spread[c] / all.weights()); });
    }
}
