// These kernels run before and after pooling, so that no offset or count has to visit the host.
// Each takes one thread per row, in blocks of whole warps. blockIdx.y is the slot.
#include "pool/launch.cuh"

// One slot's starts and ends, which are both int32 or both int64.
struct Bounds {
    const void *starts, *ends;
    i64 are_64_bit;
};

// seqfeat/backends/cuda/segments.py reads these, in this order. All start at zero.
struct Summary {
    u64 any_outside, entries, long_segments, pieces, max_pieces;
};

__device__ inline i64 my_row() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }

// Every thread of the warp must call this. Integers add up to the same in any order.
__device__ inline void add_over_warp(u64* total, u64 value) {
    for (int distance = 16; distance; distance /= 2) value += __shfl_down_sync(~0u, value, distance);
    if (threadIdx.x % 32 == 0 && value) atomicAdd(total, value);
}

// Copies all slots' bounds into two int64 matrices, checks them, and counts the pieces of long segments.
extern "C" __global__ void stack_bounds(
    const Slot* slots, const Bounds* bounds, i64 rows, i64 piece, i64* starts, i64* ends, Summary* summary
) {
    const i64 row = my_row();
    i64 length = 0;
    if (row < rows) {
        const Bounds own = bounds[blockIdx.y];
        auto read = [&](const void* array) -> i64 {
            return own.are_64_bit ? static_cast<const i64*>(array)[row] : static_cast<const int*>(array)[row];
        };
        const i64 start = starts[blockIdx.y * rows + row] = read(own.starts);
        const i64 end = ends[blockIdx.y * rows + row] = read(own.ends);
        if (start < 0 || end < start || end > slots[blockIdx.y].entry_count) summary->any_outside = 1;
        else length = end - start;
    }
    const u64 pieces = length > piece ? (length + piece - 1) / piece : 0;
    if (pieces) atomicMax(&summary->max_pieces, pieces);
    add_over_warp(&summary->entries, length);
    add_over_warp(&summary->long_segments, pieces > 0);
    add_over_warp(&summary->pieces, pieces);
}

// Lists the long segments and their pieces. The segments come in any order, which no result depends on.
// It takes all segments as one slot, and counts the summary's totals back down to zero.
extern "C" __global__ void cut_long_segments(
    const i64* starts, const i64* ends, i64 count, i64 piece, Summary* left, LongSegment* segments, Piece* pieces
) {
    const i64 segment = my_row();
    if (segment >= count || ends[segment] - starts[segment] <= piece) return;
    const i64 start = starts[segment], end = ends[segment], own = (end - start + piece - 1) / piece;
    const i64 first = atomicAdd(&left->pieces, u64(-own)) - own;
    segments[atomicAdd(&left->long_segments, ~0ull) - 1] = {segment, first, own};
    for (i64 k = 0; k < own; ++k) {
        pieces[first + k] = {segment, start + k * piece, min(piece, end - start - k * piece)};
    }
}

// Adds to four zeroed totals for each slot: the entries pooled, the unknown ids, the empty rows, and how many
// rows there are from the first one with an unknown id to the end.
extern "C" __global__ void tally(const i64* counts, const i64* unknown, i64 rows, u64* totals) {
    const i64 row = my_row(), at = blockIdx.y * rows + row;
    const u64 pooled = row < rows ? counts[at] : 0, missing = row < rows ? unknown[at] : 0;
    u64* own = totals + 4 * blockIdx.y;
    add_over_warp(own, pooled);
    add_over_warp(own + 1, missing);
    add_over_warp(own + 2, row < rows && pooled == 0);
    const unsigned lanes_with_unknown = __ballot_sync(~0u, missing);
    if (threadIdx.x % 32 + 1 == __ffs(lanes_with_unknown)) atomicMax(own + 3, u64(rows - row));
}
