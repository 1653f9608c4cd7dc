// What an entry's weight is multiplied by for its age.
#pragma once

// 1 at the anchor, and half as much for each half-life before it. Unsigned, so that no age overflows.
__device__ inline double decay(long long time, long long anchor, double half_lives_per_tick) {
    const unsigned long long age = time < anchor ? 0ULL + anchor - time : 0;
    return exp2(-double(age) * half_lives_per_tick);
}
