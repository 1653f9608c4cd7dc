// An open-addressing hash index from 64-bit keys to table rows.
#pragma once
#include "pool/launch.cuh"

struct alignas(16) Bucket {
    i64 key;
    u64 row_plus_one;  // 0 where the bucket is free
};

struct KeyIndex {
    Bucket* buckets;
    i64 mask;  // one less than their number, a power of two

    __device__ i64 home(i64 key) const {
        u64 bits = key;
        bits = (bits ^ (bits >> 32)) * 0x9E3779B97F4A7C15ull;
        bits = (bits ^ (bits >> 29)) * 0xBF58476D1CE4E5B9ull;
        return (bits ^ (bits >> 32)) & mask;
    }

    __device__ bool find(i64 key, u64& row) const {
        for (i64 at = home(key);; at = (at + 1) & mask) {
            const longlong2 bucket = __ldg(reinterpret_cast<const longlong2*>(buckets + at));
            row = bucket.y - 1;
            if (bucket.y == 0 || bucket.x == key) return bucket.y != 0;
        }
    }
};
