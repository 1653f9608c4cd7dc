// The one pooling loop: look entries up, load their rows, and accumulate them in order.
//
// The launcher defines LOOKUP, PACK (values per load) and IN_FLIGHT (rows loaded before the first is used).
#pragma once
#include "accumulator.cuh"
#include "key_index.cuh"

enum Lookup { DIRECT, POSITIONAL, KEYED };
constexpr i64 SKIPPED = -2;

// An entry's row of the values, or UNKNOWN, or SKIPPED.
__device__ inline i64 find_row(const Slot& slot, const KeyIndex& index, i64 id) {
    if (LOOKUP == DIRECT) return id;
    if (slot.has_padding && id == slot.padding_id) return SKIPPED;
    if (LOOKUP == KEYED) return id & slot.foreign_bits ? UNKNOWN : index.find(id);
    const u64 offset = u64(id) - u64(slot.lowest_id);
    return offset < u64(slot.id_count) ? i64(offset) + slot.lowest_row : UNKNOWN;
}

// Reduces the `length` entries from `start`, in the COLUMNS columns from `column`.
template <bool SHARED>
__device__ inline Accumulator<Sum> gather(
    const Launch& launch, const Slot& slot, const KeyIndex& index, const Value* values,
    i64 start, int length, int column
) {
    constexpr int PACKS = COLUMNS / PACK;
    // A row's last thread may own columns past its end. It loads the last pack again, and stores none of them.
    const Value* packs[PACKS];
#pragma unroll
    for (int p = 0; p < PACKS; ++p) packs[p] = values + min(column + p * PACK, int(launch.width) - PACK);

    Accumulator<Sum> all{};
    for (int done = 0; done < length; done += IN_FLIGHT) {
        i64 rows[IN_FLIGHT];
        Sum weights[IN_FLIGHT];
        Pack<Value, PACK> loaded[IN_FLIGHT][PACKS] = {};
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const i64 position = start + min(done + k, length - 1);
            rows[k] = LOOKUP == DIRECT ? position : __ldg(slot.ids + position);
            weights[k] = WEIGHTED ? __ldg(static_cast<const Sum*>(slot.weights) + position) : Sum(1);
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            rows[k] = done + k < length ? find_row(slot, index, rows[k]) : SKIPPED;
#pragma unroll
            for (int p = 0; p < PACKS; ++p) {
                if (rows[k] >= 0) loaded[k][p] = load<PACK, SHARED>(packs[p] + rows[k] * launch.stride);
            }
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            all.unknown += rows[k] == UNKNOWN;
            if (rows[k] < (launch.unknown_as_zero ? UNKNOWN : 0)) continue;
            Sum vector[COLUMNS];
            EACH_COLUMN(c) vector[c] = widen(loaded[k][c / PACK].at[c % PACK]);
            all.add(vector, weights[k]);
        }
    }
    return all;
}
