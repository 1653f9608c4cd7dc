// The last of the three kernels that decode Parquet pages, which page.cuh introduces.
#include "decode/levels.cuh"

// These are a page's values, from the first that is wanted.
struct Values {
    const u8* plain;     // the page's own, which may lie at any address, or else the dictionary's
    const u32* indices;  // or null
    u32 skipped, first_code;

    __device__ Values(const Page& page, const PageState& state) {
        const bool is_indexed = page.header.encoding != PLAIN;
        plain = is_indexed && page.dictionary ? page.dictionary->data() : page.header.data() + state.values_at;
        indices = is_indexed ? page.header.indices : nullptr;
        skipped = state.skipped_values, first_code = page.range.first_code;
    }

    // Returns the bits of a value once it is converted.
    __device__ u64 at(u32 place, const Layout& layout) const {
        const u64 index = indices ? indices[skipped + place] : skipped + place;
        if (layout.conversion == CODE) return first_code + index;
        const Bytes stored = {plain + index * layout.value_bytes, layout.value_bytes};
        auto word = [&](u32 at) { return u64(plain) % 4 ? stored.number(at, 4) : *(const u32*)(stored.data + at); };
        const u64 bits = word(0) | (stored.size == 8 ? u64(word(4)) << 32 : 0);
        switch (layout.conversion) {
            case INT32_TO_INT64: return i64(int(bits));
            case INT32_TO_DOUBLE: return __double_as_longlong(int(bits));
            case UINT32_TO_DOUBLE: case UINT64_TO_DOUBLE: return __double_as_longlong(bits);
            case INT64_TO_DOUBLE: return __double_as_longlong(i64(bits));
            default: return bits;
        }
    }
};

// Writes each data page's offsets, values and validity. `before` has the counts of the column's earlier pages.
// A slot is the place of one value. A null entry takes `width` slots, which are set to zero.
PAGE_KERNEL write_pages(
    const Header* headers, const Range* ranges, PageState* states, const Counts* shares, const Counts* before,
    const Column* columns
) {
    const Page page(headers, ranges);
    const Column column = columns[page.range.column];
    if (!column.offsets || page.header.kind == DICTIONARY_PAGE) return;
    PageState& state = states[blockIdx.x];
    const Values values(page, state);
    const Counts earlier = before[blockIdx.x];
    const u32 lane = threadIdx.x % 32, width = page.layout.width;

    auto slot_after = [&](const Counts& own) {
        return earlier.values + own.values + (earlier.nulls + own.nulls) * width;
    };
    auto store = [&](u32 slot, u64 bits) {
        if (page.layout.conversion == COPY_32) static_cast<u32*>(column.values)[slot] = bits;
        else static_cast<u64*>(column.values)[slot] = bits;
    };
    const Share share(page.first, page.stop);
    Counts done = shares[blockIdx.x * WARPS + threadIdx.x / 32];
    for (u32 at = share.first; at < share.stop; at += 32) {
        const Level level(page, at + lane, share.stop);
        const Counts own = level.added_to(done, (1u << lane) - 1);
        done = level.added_to(done);
        if (!level.is_there) continue;
        const u32 row = earlier.rows + own.rows, slot = slot_after(own), entry = width > 1 ? slot / width : slot;
        const bool starts_entry = slot == entry * width;
        if (!is_in_shape(page, level, at + lane, row, entry, starts_entry)) {
            atomicOr(&state.is_refused, 1u);
            continue;
        }
        if (level.repetition == 0) column.offsets[row] = entry;
        if (level.is_value) store(slot, values.at(own.values, page.layout));
        for (u32 k = 0; level.is_null && k < width; ++k) store(slot + k, 0);
        if (column.valid && starts_entry && (level.is_value || level.is_null)) column.valid[entry] = level.is_value;
    }
    if (blockIdx.x == column.last_page && threadIdx.x == 0) {
        column.offsets[earlier.rows + state.counts.rows] = slot_after(state.counts) / width;
    }
}
