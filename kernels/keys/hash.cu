// Hashes integer ids to table rows exactly as Keras, Spark and scikit-learn do: one thread per id.
//
// The launcher defines FUNCTION, IS_SIGNED and PADDING. seqfeat/backends/cpu/kernels/ has the same for any text.
#include "pool/launch.cuh"

enum Function { MOD, SPARK_INT, SPARK_LONG, SKLEARN, TF };

// An id's digits, after any minus.
struct Decimal {
    unsigned char room[20];
    int start = sizeof room;

    __device__ Decimal(i64 id) {
        const bool is_negative = IS_SIGNED && id < 0;
        u64 left = is_negative ? 0 - u64(id) : u64(id);
        do room[--start] = '0' + left % 10;
        while (left /= 10);
        if (is_negative) room[--start] = '-';
    }

    __device__ int length() const { return sizeof room - start; }

    // `count` bytes from `place`, as a little-endian number.
    __device__ u64 bytes(int place, int count) const {
        u64 word = 0;
        for (int k = 0; k < count; ++k) word |= u64(room[start + place + k]) << 8 * k;
        return word;
    }
};

// The 32-bit MurmurHash3.
struct Murmur {
    unsigned state;

    __device__ void add_tail(unsigned block) {
        block *= 0xCC9E2D51u;
        state ^= __funnelshift_l(block, block, 15) * 0x1B873593u;
    }

    __device__ void add(unsigned block) {
        add_tail(block);
        state = __funnelshift_l(state, state, 13) * 5 + 0xE6546B64u;
    }

    __device__ i64 finished(int length) const {
        unsigned bits = state ^ length;
        bits = (bits ^ bits >> 16) * 0x85EBCA6Bu;
        bits = (bits ^ bits >> 13) * 0xC2B2AE35u;
        return int(bits ^ bits >> 16);
    }
};

// FarmHash's Fingerprint64, for 1 to 32 bytes.
__device__ inline u64 fingerprint(const Decimal& text) {
    constexpr u64 K0 = 0xC3A5C85C97CB3127, K1 = 0xB492B66FBE98F273, K2 = 0x9AE16A3B2F90404F;
    const int end = text.length();
    const u64 factor = K2 + 2 * end;
    auto turned = [](u64 word, int bits) { return word >> bits | word << (64 - bits); };
    auto folded = [](u64 word) { return word ^ word >> 47; };
    auto of_two = [&](u64 a, u64 b) { return folded((b ^ folded((a ^ b) * factor)) * factor) * factor; };
    if (end > 16) {
        const u64 a = text.bytes(0, 8) * K1, b = text.bytes(8, 8);
        const u64 c = text.bytes(end - 8, 8) * factor, d = text.bytes(end - 16, 8) * K2;
        return of_two(turned(a + b, 43) + turned(c, 30) + d, a + turned(b + K2, 18) + c);
    }
    if (end >= 8) {
        const u64 a = text.bytes(0, 8) + K2, b = text.bytes(end - 8, 8);
        return of_two(turned(b, 37) * factor + a, (turned(a, 25) + b) * factor);
    }
    if (end >= 4) return of_two(end + (text.bytes(0, 4) << 3), text.bytes(end - 4, 4));
    const u64 first = text.bytes(0, 1) + (text.bytes(end / 2, 1) << 8), last = end + (text.bytes(end - 1, 1) << 2);
    return folded(first * K2 ^ last * K0) * K2;
}

__device__ inline i64 remainder_of(i64 number, i64 rows) {
    const i64 left = number % rows;
    return left < 0 ? left + rows : left;
}

__device__ inline i64 row_of(i64 id, i64 rows) {
    if constexpr (FUNCTION == MOD) {
        return IS_SIGNED ? remainder_of(id, rows) : u64(id) % u64(rows);
    } else if constexpr (FUNCTION == TF) {
        return fingerprint(Decimal(id)) % u64(rows);
    } else if constexpr (FUNCTION == SKLEARN) {
        const Decimal text(id);
        Murmur hash{0};
        for (int place = 0; place + 4 <= text.length(); place += 4) hash.add(text.bytes(place, 4));
        hash.add_tail(text.bytes(text.length() & ~3, text.length() & 3));
        return llabs(hash.finished(text.length())) % rows;
    } else {
        Murmur hash{42};
        hash.add(id);
        if (FUNCTION == SPARK_LONG) hash.add(id >> 32);
        return remainder_of(hash.finished(FUNCTION == SPARK_LONG ? 8 : 4), rows);
    }
}

extern "C" __global__ void hash_ids(const i64* ids, i64 count, i64 rows, i64 has_padding, i64 padding_id, i64* out) {
    const i64 at = i64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (at < count) out[at] = has_padding && ids[at] == padding_id ? PADDING : row_of(ids[at], rows);
}
