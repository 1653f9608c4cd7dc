// Reads a table's row, PACK values at a time. The launcher defines Value, PACK and BITS, which is 0 for plain numbers.
//
// A quantised row is bytes:   | codes of BITS bits, from the low bits up | scale | bias |
// The launcher then also defines Scale, which is the type of the scale and the bias, and ALIGNMENT, which is the
// number of bytes that their address is a multiple of in every row.
#pragma once
#include "common/numbers.cuh"

#if BITS == 0

using Stored = Pack<Value, PACK>;
struct Scaling {};

// How many Values lie before a column, and in a whole row.
__device__ inline int place_of(int column) { return column; }
__device__ inline int64 stride_of(int64 width) { return width; }

template <bool SHARED>
__device__ inline Stored load_stored(const Value* from) { return load<PACK, SHARED>(from); }
__device__ inline Scaling load_scaling(const Value* row_end) { return {}; }
__device__ inline auto value_of(const Stored& stored, int c, const Scaling&) { return widen(stored.at[c]); }

#else

constexpr int STORED_BYTES = PACK * BITS / 8;
struct Stored { unsigned words[(STORED_BYTES + 3) / 4]; };
struct Scaling { Scale scale, bias; };

__device__ inline int place_of(int column) { return column * BITS / 8; }
__device__ inline int64 stride_of(int64 width) { return width * BITS / 8 + sizeof(Scaling); }

template <bool SHARED>
__device__ inline Stored load_stored(const Value* from) {
    static_assert(STORED_BYTES <= 8, "a thread takes at most two words of codes");
    const auto bits = __ldg(reinterpret_cast<const typename Word<STORED_BYTES>::type*>(from));
    Stored stored{};
    memcpy(&stored, &bits, sizeof bits);
    return stored;
}

__device__ inline Scaling load_scaling(const Value* row_end) {
    using Part = typename Word<ALIGNMENT>::type;
    constexpr int PARTS = sizeof(Scaling) / ALIGNMENT;
    Part parts[PARTS];
#pragma unroll
    for (int k = 0; k < PARTS; ++k) parts[k] = __ldg(reinterpret_cast<const Part*>(row_end) - PARTS + k);
    Scaling scaling;
    memcpy(&scaling, parts, sizeof scaling);
    return scaling;
}

__device__ inline float value_of(const Stored& stored, int c, const Scaling& scaling) {
    // A code is put in the low bits of 2^23, because converting an integer takes four times as long as adding.
    constexpr unsigned TWO_TO_23 = 0x4B000000;
    const unsigned word = stored.words[c * BITS / 32];
    const unsigned bits =
        BITS == 8 ? __byte_perm(word, TWO_TO_23, 0x7650 + c % 4) : TWO_TO_23 | (word >> c * BITS % 32 & (1 << BITS) - 1);
    return fmaf(__uint_as_float(bits) - 8388608.0f, widen(scaling.scale), widen(scaling.bias));
}

#endif
