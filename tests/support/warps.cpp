// This runs the decoding kernels on a CPU, so that a machine with no GPU can test their logic.
//
// Each thread of a block is a coroutine that runs until it must wait for its warp or its block. Every other
// block runs its threads in the opposite order, which brings out a missing barrier.
#include <setjmp.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)
using std::min;

struct { unsigned x; } threadIdx, blockIdx;
static jmp_buf paused[BLOCK_THREADS], caller;
static unsigned step, waits_in_a_row;

struct Barrier {
    unsigned arrived, round;

    // Waits for the `size` neighbouring threads that the caller is one of. Returns the round that ended.
    unsigned wait(unsigned size) {
        const unsigned own_round = round;
        if (++arrived == size) arrived = waits_in_a_row = 0, ++round;
        while (round == own_round) {
            if (++waits_in_a_row > 100 * BLOCK_THREADS) abort();  // some thread will never arrive
            if (_setjmp(paused[threadIdx.x])) continue;
            threadIdx.x = threadIdx.x / size * size + (threadIdx.x + step) % size;
            _longjmp(paused[threadIdx.x], 1);
        }
        return own_round;
    }
};
static Barrier block_barrier, end_barrier, warp_barriers[BLOCK_THREADS / 32];

// Returns the values that all lanes of the warp passed.
static const unsigned long long* exchange(unsigned long long value) {
    static unsigned long long values[2][BLOCK_THREADS];
    Barrier& barrier = warp_barriers[threadIdx.x / 32];
    values[barrier.round % 2][threadIdx.x] = value;
    const unsigned round = barrier.wait(32);
    return values[round % 2] + threadIdx.x / 32 * 32;
}

static int __syncthreads_or(bool value) {
    static bool any[3];
    any[block_barrier.round % 3] |= value;
    any[(block_barrier.round + 1) % 3] = false;
    return any[block_barrier.wait(BLOCK_THREADS) % 3];
}
static void __syncthreads() { __syncthreads_or(false); }
static void __syncwarp() { exchange(0); }
template <class Value>
Value __shfl_sync(unsigned, Value value, unsigned lane) { return exchange(value)[lane % 32]; }
template <class Value>
Value __shfl_up_sync(unsigned, Value value, unsigned by) {
    const unsigned lane = threadIdx.x % 32;
    return exchange(value)[lane < by ? lane : lane - by];
}
static unsigned __ballot_sync(unsigned, bool value) {
    const unsigned long long* values = exchange(value);
    unsigned bits = 0;
    for (unsigned lane = 0; lane < 32; ++lane) bits |= values[lane] << lane;
    return bits;
}
static int __ffs(unsigned bits) { return __builtin_ffs(bits); }
static int __clz(unsigned bits) { return __builtin_clz(bits); }
static int __popc(unsigned bits) { return __builtin_popcount(bits); }
static void atomicOr(unsigned* word, unsigned bits) { *word |= bits; }
static long long __double_as_longlong(double value) {
    long long bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

#include "decode/decompress.cu"
#include "decode/expand.cu"
#include "decode/write.cu"

static void (*kernel)(void*, void*, void*, void*, void*, void*);
static void** arguments;

static void run_thread() {
    if (!_setjmp(paused[threadIdx.x])) _longjmp(caller, 1);
    for (;;) {
        kernel(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments[5]);
        const unsigned round = end_barrier.round;
        if (end_barrier.arrived + 1 < BLOCK_THREADS) {
            end_barrier.wait(BLOCK_THREADS);
        } else if (!_setjmp(paused[threadIdx.x])) {
            end_barrier = {0, round + 1};
            _longjmp(caller, 1);
        }
    }
}

// Runs a kernel that takes up to six pointers. Only one thread may call this at a time.
extern "C" void launch(decltype(kernel) function, unsigned blocks, void** six_arguments) {
    static unsigned started, blocks_run;
    for (; started < BLOCK_THREADS; ++started) {
        static ucontext_t context;
        getcontext(&context);
        context.uc_stack.ss_sp = malloc(context.uc_stack.ss_size = 64 << 10);
        makecontext(&context, run_thread, 0);
        threadIdx.x = started;
        if (!_setjmp(caller)) setcontext(&context);
    }
    kernel = function, arguments = six_arguments;
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        step = ++blocks_run % 2 ? 1 : BLOCK_THREADS - 1;
        threadIdx.x = step == 1 ? 0 : BLOCK_THREADS - 1;
        waits_in_a_row = 0;
        if (!_setjmp(caller)) _longjmp(paused[threadIdx.x], 1);
    }
}
