// Number types and their loads and stores, without the CUDA headers that NVRTC would have to find.
#pragma once

using int64 = long long;
using uint8 = unsigned char;
using float32 = float;
using float64 = double;
struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };

__device__ inline int64 widen(int64 value) { return value; }
__device__ inline float widen(float value) { return value; }
__device__ inline double widen(double value) { return value; }
__device__ inline float widen(bfloat16 value) { return __uint_as_float(unsigned(value.bits) << 16); }
__device__ inline float widen(float16 value) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
    return wide;
}

template <class To, class From>
__device__ inline void round_into(To& to, From from) { to = To(from); }
__device__ inline void round_into(float16& to, float from) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(to.bits) : "f"(from));
}
__device__ inline void round_into(float16& to, double from) {
    asm("cvt.rn.f16.f64 %0, %1;" : "=h"(to.bits) : "d"(from));
}

// COUNT values that move in as few instructions as their size allows.
template <class T, int COUNT>
struct alignas(sizeof(T) * COUNT < 16 ? sizeof(T) * COUNT : 16) Pack {
    T at[COUNT];
};

template <int BYTES> struct Word;
template <> struct Word<1> { using type = unsigned char; };
template <> struct Word<2> { using type = unsigned short; };
template <> struct Word<4> { using type = unsigned; };
template <> struct Word<8> { using type = uint2; };
template <> struct Word<16> { using type = uint4; };

// One instruction, from shared memory or through the read-only cache.
template <int COUNT, bool SHARED, class T>
__device__ inline Pack<T, COUNT> load(const T* from) {
    using Bits = typename Word<sizeof(T) * COUNT>::type;
    const Bits* address = reinterpret_cast<const Bits*>(from);
    const Bits bits = SHARED ? *address : __ldg(address);
    Pack<T, COUNT> values;
    memcpy(&values, &bits, sizeof bits);
    return values;
}
