// Lookup, pooling and CVM for all slots at once. A thread owns COLUMNS columns of one segment:
//
//                       threadIdx.x, blockIdx.y
//                     +---------+---------+---------+
//     threadIdx.y,    | 0 1 2 3 | 4 5 6 7 | 8 9 10  |  row r
//     blockIdx.x      | 0 1 2 3 | 4 5 6 7 | 8 9 10  |  row r + 1        blockIdx.z: the slot
//                     +---------+---------+---------+
//
// No thread needs another's values, so the order of additions depends on nothing but the segment itself.
// A segment of more than PIECE entries is left to `pool_pieces`, and then `join_pieces`.
#include "gather.cuh"
#include "results.cuh"

struct Piece {
    i64 slot, start, length;
};

struct LongSegment {
    i64 segment, first_piece, pieces;
};

static_assert(sizeof(Slot) == SLOT_BYTES && sizeof(Launch) == LAUNCH_BYTES, "the launcher's records differ");
static_assert(sizeof(Accumulator<Sum>) <= PARTIAL_BYTES, "the launcher allots too little for each piece");

__device__ inline int my_lane() { return blockIdx.y * blockDim.x + threadIdx.x; }
__device__ inline i64 my_item() { return i64(blockIdx.x) * blockDim.y + threadIdx.y; }
__device__ inline int lanes(const Launch& launch) { return (int(launch.width) + COLUMNS - 1) / COLUMNS; }

template <bool SHARED>
__device__ inline void pool_row(
    const Launch& launch, const Slot& slot, const KeyIndex& index, const Value* values, i64 row
) {
    const i64 segment = blockIdx.z * launch.rows + row;
    const i64 start = __ldg(launch.starts + segment), length = __ldg(launch.ends + segment) - start;
    if (length > PIECE) return;
    const int column = my_lane() * COLUMNS;
    store_results(launch, segment, column, gather<SHARED>(launch, slot, index, values, start, length, column));
}

extern "C" __global__ void pool_segments(const Launch launch, const KeyIndex index) {
    if (my_item() >= launch.rows || my_lane() >= lanes(launch)) return;
    const Slot slot = launch.slots[blockIdx.z];
    pool_row<false>(launch, slot, index, static_cast<const Value*>(slot.values), my_item());
}

// The same for a table of `size` values that fits in shared memory. A block copies it once, for many rows.
extern "C" __global__ void pool_segments_staged(const Launch launch, const KeyIndex index, i64 size) {
    extern __shared__ uint4 shared[];
    const Slot slot = launch.slots[blockIdx.z];
    auto* staged = reinterpret_cast<Pack<Value, PACK>*>(shared);
    for (int at = threadIdx.y * blockDim.x + threadIdx.x; at < size / PACK; at += blockDim.x * blockDim.y) {
        staged[at] = load<PACK, false>(static_cast<const Value*>(slot.values) + at * PACK);
    }
    __syncthreads();
    if (my_lane() >= lanes(launch)) return;
    for (i64 row = my_item(); row < launch.rows; row += i64(gridDim.x) * blockDim.y) {
        pool_row<true>(launch, slot, index, reinterpret_cast<const Value*>(shared), row);
    }
}

extern "C" __global__ void pool_pieces(
    const Launch launch, const KeyIndex index, const Piece* pieces, i64 count, Accumulator<Sum>* partials
) {
    if (my_item() >= count || my_lane() >= lanes(launch)) return;
    const Piece piece = pieces[my_item()];
    const Slot slot = launch.slots[piece.slot];
    const Value* values = static_cast<const Value*>(slot.values);
    partials[my_item() * lanes(launch) + my_lane()] =
        gather<false>(launch, slot, index, values, piece.start, piece.length, my_lane() * COLUMNS);
}

extern "C" __global__ void join_pieces(
    const Launch launch, const LongSegment* segments, i64 count, const Accumulator<Sum>* __restrict__ partials
) {
    if (my_item() >= count || my_lane() >= lanes(launch)) return;
    const LongSegment mine = segments[my_item()];
    Accumulator<double> all{};
#pragma unroll 4
    for (i64 piece = mine.first_piece; piece < mine.first_piece + mine.pieces; ++piece) {
        const Accumulator<Sum> partial = partials[piece * lanes(launch) + my_lane()];
        all.append(partial);
    }
    store_results(launch, mine.segment, my_lane() * COLUMNS, all);
}
