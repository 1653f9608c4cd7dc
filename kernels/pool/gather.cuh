// The one pooling loop: look entries up, load their rows, and accumulate them in order.
//
// The launcher defines LOOKUP, HAS_WEIGHTS, PACK (values per load) and IN_FLIGHT (rows loaded before one is used).
// With an OPERATOR, each row is first combined with its entry's weight: a number, or with VECTOR_WEIGHTS a row.
#pragma once
#include "pool/accumulator.cuh"
#include "common/decay.cuh"
#include "keys/key_index.cuh"
#include "common/operators.cuh"
#include "common/rows.cuh"

#define EACH_IN_FLIGHT(k) _Pragma("unroll") for (int k = 0; k < IN_FLIGHT; ++k)
#define EACH_PACK(p) _Pragma("unroll") for (int p = 0; p < COLUMNS / PACK; ++p)

enum Lookup { DIRECT, POSITIONAL, KEYED };

__device__ inline bool is_padding(const Slot& slot, i64 id) {
    return LOOKUP != DIRECT && (slot.has_padding != 0) & (id == slot.padding_id);
}

// Whether the table has `id`. If so, `row` is its row, counted from the slot's lowest.
__device__ inline bool find_row(const Slot& slot, const KeyIndex& index, i64 id, u64& row) {
    if (LOOKUP == KEYED) return index.find(id, row) & !(id & slot.foreign_bits);
    row = u64(id) - u64(slot.lowest_id);
    return LOOKUP == DIRECT || row < u64(slot.id_count);
}

// One thread's columns of one row, as they are stored.
struct Loaded {
    Stored packs[COLUMNS / PACK];
    Scaling scaling;
};

struct Weight {
    static constexpr int COUNT = VECTOR_WEIGHTS ? COLUMNS : 1;
    Sum at[COUNT];
};

// Adds the `length` entries from `start` to `all`, in the COLUMNS columns from `column`.
template <bool SHARED>
__device__ inline OnePiece gather(
    const Launch& launch, const Slot& slot, const KeyIndex& index, const Value* values,
    i64 segment, i64 start, int length, int column, OnePiece all
) {
    if (length == 0) return all;

    // A row's last thread may own columns past its end. It loads the last pack again, and stores none of them.
    const char* lowest[COLUMNS / PACK];
    EACH_PACK(p) {
        const int first = min(column + p * PACK, int(launch.width) - PACK);
        lowest[p] = reinterpret_cast<const char*>(values + slot.lowest_row * launch.stride + place_of(first));
    }
    const unsigned row_bytes = launch.stride * sizeof(Value);
    auto load_row = [&](u64 row) {
        Loaded loaded;
        EACH_PACK(p) loaded.packs[p] = load_stored<SHARED>(reinterpret_cast<const Value*>(lowest[p] + row * row_bytes));
        loaded.scaling = load_scaling(values + (slot.lowest_row + 1) * launch.stride + row * row_bytes);
        return loaded;
    };
    // Past the end these repeat the last entry, which spares a branch around each load.
    const i64* segment_ids = slot.ids + start;
    const i64 weight_width = VECTOR_WEIGHTS ? launch.width : 1;
    const Sum* segment_weights = static_cast<const Sum*>(slot.weights) + start * weight_width;
    auto id_at = [&](int at) {
        at = min(at, length - 1);
        return LOOKUP == DIRECT ? start + at : __ldg(segment_ids + at);
    };
    auto weight_at = [&](int at) {
        const Sum* own = segment_weights + min(at, length - 1) * weight_width;
        Weight weight{1};
        EACH_COLUMN(c) if (HAS_WEIGHTS && c < Weight::COUNT) {
            weight.at[c % Weight::COUNT] = __ldg(own + (VECTOR_WEIGHTS ? min(column + c, int(launch.width) - 1) : 0));
        }
        if (DECAYED) {
            const i64 time = __ldg(launch.times + start + min(at, length - 1));
            weight.at[0] *= Sum(decay(time, __ldg(launch.anchors + segment), launch.half_lives_per_tick));
        }
        return weight;
    };
    auto add = [&](const Loaded& loaded, const Weight& weight) {
        Sum vector[COLUMNS];
        EACH_COLUMN(c) {
            vector[c] = apply<Sum>(value_of(loaded.packs[c / PACK], c % PACK, loaded.scaling), weight.at[c % Weight::COUNT]);
        }
        all.add(vector, WEIGHTED ? weight.at[0] : 1);
    };

    i64 ids[IN_FLIGHT];
    EACH_IN_FLIGHT(k) ids[k] = id_at(k);
    for (int done = 0; done < length; done += IN_FLIGHT) {
        u64 rows[IN_FLIGHT];
        bool are_ordinary = true;
        EACH_IN_FLIGHT(k) {
            are_ordinary &= find_row(slot, index, ids[k], rows[k]) & !is_padding(slot, ids[k]);
            ids[k] = id_at(done + IN_FLIGHT + k);  // on its way while these rows are
        }
        if (are_ordinary) {
            Loaded loaded[IN_FLIGHT];
            Weight weights[IN_FLIGHT];
            EACH_IN_FLIGHT(k) loaded[k] = load_row(rows[k]), weights[k] = weight_at(done + k);
            EACH_IN_FLIGHT(k) if (done + k < length) add(loaded[k], weights[k]);
            continue;
        }
#pragma unroll 1
        for (int at = done; at < min(done + IN_FLIGHT, length); ++at) {
            const i64 id = id_at(at);
            if (is_padding(slot, id)) continue;
            u64 row;
            const bool is_known = find_row(slot, index, id, row);
            all.unknown += !is_known;
            if (is_known || launch.unknown_as_zero) add(is_known ? load_row(row) : Loaded{}, weight_at(at));
        }
    }
    return all;
}
