// Fills a zeroed key index, and searches it: one thread per key.
// Of a key's several rows, the index keeps the first, or with `keeps_last` the last.
#include "keys/key_index.cuh"

extern "C" __global__ void insert_keys(KeyIndex index, const i64* keys, i64 count, i64 keeps_last, i64* any_repeated) {
    const i64 row = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (row >= count) return;
    const i64 key = keys[row];
    for (i64 at = index.home(key);; at = (at + 1) & index.mask) {
        const u64 holder = atomicCAS(&index.buckets[at].row_plus_one, 0, row + 1);
        if (holder == 0) {
            index.buckets[at].key = key;
            return;
        }
        // Not the bucket's own key, which its holder may not have written yet.
        if (keys[holder - 1] == key) {
            *any_repeated = 1;
            if (keeps_last) atomicMax(&index.buckets[at].row_plus_one, u64(row + 1));
            else atomicMin(&index.buckets[at].row_plus_one, u64(row + 1));
            return;
        }
    }
}

// Writes each id's row, or -1.
extern "C" __global__ void find_keys(KeyIndex index, const i64* ids, i64 count, i64* rows) {
    const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    u64 row;
    if (at < count) rows[at] = index.find(ids[at], row) ? i64(row) : -1;
}
