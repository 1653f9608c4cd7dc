// Lookup, pooling and CVM for all slots at once. A thread owns COLUMNS columns of one segment at a time:
//
//                       threadIdx.x, blockIdx.y
//                     +---------+---------+---------+
//     threadIdx.y     | 0 1 2 3 | 4 5 6 7 | 8 9 10  |  the longest row     blockIdx.x: a run of `block_rows` rows
//                     | 0 1 2 3 | 4 5 6 7 | 8 9 10  |  the next longest    blockIdx.z: the slot
//                     +---------+---------+---------+
//
// No thread needs another's values, so the order of additions depends on nothing but the segment itself.
// A segment of more than PIECE entries is left to `pool_pieces`, and then `join_pieces`.
#include "pool/by_length.cuh"
#include "pool/gather.cuh"
#include "pool/results.cuh"

// Without a stated number of blocks, ptxas saves registers by waiting for each row before it loads the next.
#define KERNEL(blocks) extern "C" __global__ __launch_bounds__(BLOCK_THREADS, blocks) void

static_assert(sizeof(Slot) == SLOT_BYTES && sizeof(Launch) == LAUNCH_BYTES, "the launcher's records differ");
static_assert(sizeof(OnePiece) <= PARTIAL_BYTES, "the launcher allots too little for each piece");

__device__ inline int my_lane() { return blockIdx.y * blockDim.x + threadIdx.x; }
__device__ inline i64 my_item() { return i64(blockIdx.x) * blockDim.y + threadIdx.y; }
__device__ inline int lanes(const Launch& launch) { return (int(launch.width) + COLUMNS - 1) / COLUMNS; }

__device__ inline OnePiece starting_point(const Launch& launch, i64 segment, int column) {
    OnePiece all{};
#if CARRIED
    const Sum* sums = static_cast<const Sum*>(launch.carried) + segment * launch.width;
    EACH_COLUMN(c) all.sum[c] = sums[min(column + c, int(launch.width) - 1)];
#endif
    return all;
}

template <bool SHARED>
__device__ inline void pool_block(const Launch& launch, const KeyIndex& index, const Value* values, int block_rows) {
    const Slot slot = launch.slots[blockIdx.z];
    const i64 first_row = i64(blockIdx.x) * block_rows, first = blockIdx.z * launch.rows + first_row;
    const int rows = min(i64(block_rows), launch.rows - first_row);
    auto length_of = [&](int row) { return __ldg(launch.ends + first + row) - __ldg(launch.starts + first + row); };
    const unsigned short* order = longest_first(rows, [&](int row) {
        return length_of(row) > PIECE ? 0 : (int(length_of(row)) + IN_FLIGHT - 1) / IN_FLIGHT;
    });
    if (my_lane() >= lanes(launch)) return;
    const int column = my_lane() * COLUMNS;
    for (int rank = threadIdx.y; rank < rows; rank += blockDim.y) {
        const int row = order[rank];
        const i64 start = __ldg(launch.starts + first + row), length = length_of(row);
        if (length > PIECE) continue;
        const OnePiece before = starting_point(launch, first + row, column);
        const OnePiece all = gather<SHARED>(launch, slot, index, values, first + row, start, length, column, before);
        store_results(launch, first + row, column, all);
    }
}

KERNEL(MIN_BLOCKS) pool_segments(const Launch launch, const KeyIndex index, i64 block_rows) {
    pool_block<false>(launch, index, static_cast<const Value*>(launch.slots[blockIdx.z].values), block_rows);
}

// The same for a table of `size` values that fits in shared memory, where each block first copies it.
KERNEL(MIN_BLOCKS) pool_segments_staged(const Launch launch, const KeyIndex index, i64 block_rows, i64 size) {
    extern __shared__ uint4 shared[];
    const Value* table = static_cast<const Value*>(launch.slots[blockIdx.z].values);
    auto* staged = reinterpret_cast<Pack<Value, PACK>*>(shared);
    EACH_IN_BLOCK(at, int(size) / PACK) staged[at] = load<PACK, false>(table + at * PACK);
    __syncthreads();
    pool_block<true>(launch, index, reinterpret_cast<const Value*>(shared), block_rows);
}

KERNEL(MIN_BLOCKS) pool_pieces(
    const Launch launch, const KeyIndex index, const Piece* pieces, i64 count, OnePiece* partials
) {
    if (my_item() >= count || my_lane() >= lanes(launch)) return;
    const Piece piece = pieces[my_item()];
    const Slot slot = launch.slots[piece.segment / launch.rows];
    const Value* values = static_cast<const Value*>(slot.values);
    partials[my_item() * lanes(launch) + my_lane()] = gather<false>(
        launch, slot, index, values, piece.segment, piece.start, piece.length, my_lane() * COLUMNS, OnePiece{}
    );
}

KERNEL(1) join_pieces(
    const Launch launch, const LongSegment* segments, i64 count, const OnePiece* partials
) {
    if (my_item() >= count || my_lane() >= lanes(launch)) return;
    const LongSegment mine = segments[my_item()];
    ManyPieces all{};
#pragma unroll 1
    for (i64 done = 0; done < mine.pieces; done += JOINS_IN_FLIGHT) {
        OnePiece loaded[JOINS_IN_FLIGHT];
#pragma unroll
        for (int k = 0; k < JOINS_IN_FLIGHT; ++k) {
            const i64 piece = mine.first_piece + min(done + k, mine.pieces - 1);
            // Hidden from the loop optimiser: CUDA 13.0's moves this pointer but not all of its fields' offsets.
            const OnePiece* address = partials + piece * lanes(launch) + my_lane();
            asm volatile("" : "+l"(address));
            loaded[k] = *address;
        }
#pragma unroll
        for (int k = 0; k < JOINS_IN_FLIGHT; ++k) {
            if (done + k < mine.pieces) all.append(loaded[k]);
        }
    }
    store_results(launch, mine.segment, my_lane() * COLUMNS, all);
}
