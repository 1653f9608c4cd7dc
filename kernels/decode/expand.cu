// The second of the three kernels that decode Parquet pages, which page.cuh introduces.
#include "decode/levels.cuh"
#include "decode/runs.cuh"

// Expands both kinds of level, and sets `at` to the data that follows them. Returns whether they are sound.
__device__ inline bool expand_levels(const Page& page, u32& at, Window& window) {
    const Header& header = page.header;
    const Bytes data = {header.data(), u32(header.data_bytes)};
    at = 0;
    for (u32 is_definition = 0; is_definition < 2; ++is_definition) {
        const u32 highest = is_definition ? page.layout.max_definition : page.layout.max_repetition;
        if (!highest) continue;
        Bytes runs = {header.address, u32(header.repetition_bytes)};
        if (header.kind == DATA_PAGE) {  // whose levels lie in the data, after their length
            if (data.size - at < 4 || data.number(at, 4) > data.size - at - 4) return false;
            runs = {data.data + at + 4, data.number(at, 4)};
            at += 4 + runs.size;
        } else if (is_definition) {
            runs = {runs.data + runs.size, u32(header.definition_bytes)};
        }
        u8* out = is_definition ? page.definitions : page.repetitions;
        if (!expand_runs(Runs{runs, u32(32 - __clz(highest))}, page.stop, highest + 1, out, window)) return false;
    }
    return true;
}

// Expands the indices of the first `count` values, which start at `at`. Returns whether that many are sound.
__device__ inline bool expand_values(const Page& page, u32 at, u32 count, Window& window) {
    const Bytes values = {page.header.data() + at, u32(page.header.data_bytes - at)};
    if (page.header.encoding == PLAIN) return u64(count) * page.layout.value_bytes <= values.size;
    if (!values.size || values.data[0] > 32) return false;
    const Runs runs = {{values.data + 1, values.size - 1}, values.data[0]};
    const u32 limit = page.dictionary ? page.dictionary->levels : page.range.strings;
    return expand_runs(runs, count, limit, page.header.indices, window);
}

// Expands each data page's levels and indices, and counts its rows and entries. `shares` takes WARPS for a page.
PAGE_KERNEL expand_pages(const Header* headers, const Range* ranges, PageState* states, Counts* shares) {
    __shared__ Window window;
    const Page page(headers, ranges);
    PageState state = {u32(__syncthreads_or(states[blockIdx.x].is_refused || !page.is_known()))};
    if (page.header.kind != DICTIONARY_PAGE && !state.is_refused) {
        state.is_refused = !expand_levels(page, state.values_at, window);
    }
    if (page.header.kind != DICTIONARY_PAGE && !state.is_refused) {
        Counts skipped = {};
        if (page.first) count_levels(page, Share(0, page.first), skipped, window);
        const Counts before = count_levels(page, Share(page.first, page.stop), state.counts, window);
        if (threadIdx.x % 32 == 0) shares[blockIdx.x * WARPS + threadIdx.x / 32] = before;
        state.skipped_values = skipped.values;
        state.is_refused = !expand_values(page, state.values_at, skipped.values + state.counts.values, window);
    }
    if (threadIdx.x == 0) states[blockIdx.x] = state;
}
