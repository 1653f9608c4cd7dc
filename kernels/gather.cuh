// The one pooling loop: look entries up, load their rows, and accumulate them in order.
//
// The launcher defines LOOKUP, PACK (values per load) and IN_FLIGHT (rows loaded before the first is used).
#pragma once
#include "accumulator.cuh"
#include "key_index.cuh"

enum Lookup { DIRECT, POSITIONAL, KEYED };

// Whether the table has `id`. If so, `row` is its row, counted from the slot's lowest.
__device__ inline bool find_row(const Slot& slot, const KeyIndex& index, i64 id, u64& row) {
    if (LOOKUP == KEYED) return !(id & slot.foreign_bits) && index.find(id, row);
    row = u64(id) - u64(slot.lowest_id);
    return LOOKUP == DIRECT || row < u64(slot.id_count);
}

// Reduces the `length` entries from `start`, in the COLUMNS columns from `column`.
template <bool SHARED>
__device__ inline OnePiece gather(
    const Launch& launch, const Slot& slot, const KeyIndex& index, const Value* values,
    i64 start, int length, int column
) {
    constexpr int PACKS = COLUMNS / PACK;
    // A row's last thread may own columns past its end. It loads the last pack again, and stores none of them.
    const char* packs[PACKS];
#pragma unroll
    for (int p = 0; p < PACKS; ++p) {
        const int first = min(column + p * PACK, int(launch.width) - PACK);
        packs[p] = reinterpret_cast<const char*>(values + slot.lowest_row * launch.stride + first);
    }
    const unsigned row_bytes = launch.stride * sizeof(Value);
    const bool has_padding = slot.has_padding, unknown_as_zero = launch.unknown_as_zero;

    OnePiece all{};
    for (int left = length; left > 0; left -= IN_FLIGHT, start += IN_FLIGHT) {
        i64 ids[IN_FLIGHT] = {};
        Sum weights[IN_FLIGHT] = {};
        bool counts[IN_FLIGHT];
        Pack<Value, PACK> loaded[IN_FLIGHT][PACKS] = {};
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            if (k < left) ids[k] = LOOKUP == DIRECT ? start + k : __ldg(slot.ids + start + k);
            if (k < left) weights[k] = WEIGHTED ? __ldg(static_cast<const Sum*>(slot.weights) + start + k) : Sum(1);
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            u64 row = 0;
            const bool is_entry = (k < left) & !(has_padding & (ids[k] == slot.padding_id));
            const bool is_known = is_entry & find_row(slot, index, ids[k], row);
            all.unknown += is_entry & !is_known;
            counts[k] = is_known | (is_entry & unknown_as_zero);
#pragma unroll
            for (int p = 0; p < PACKS; ++p) {
                const Value* from = reinterpret_cast<const Value*>(packs[p] + row * row_bytes);
                if (is_known) loaded[k][p] = load<PACK, SHARED>(from);
            }
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            Sum vector[COLUMNS];
            EACH_COLUMN(c) vector[c] = widen(loaded[k][c / PACK].at[c % PACK]);
            if (counts[k]) all.add(vector, weights[k]);
        }
    }
    return all;
}
