// Three kernels decode Parquet pages into ragged columns: decompress.cu, expand.cu and write.cu. They run in
// that order, with a block of BLOCK_THREADS for each page, and the pages may belong to many columns and row groups.
//
// The host has checked only that each page lies within its buffer. A kernel refuses a page that is damaged or
// unusual, and never reads or writes outside the sizes that it was told.
//
// This header has what the kernels are told and what they report. seqfeat/backends/cuda/page_table.py declares the
// same fields in the same order.
#pragma once
#include "decode/records.cuh"

#define PAGE_KERNEL extern "C" __global__ void __launch_bounds__(BLOCK_THREADS)

// These are parquet.thrift's numbers, but for the codecs and NO_CHECKSUM, which are from pages.py.
enum PageKind { DATA_PAGE = 0, DICTIONARY_PAGE = 2, DATA_PAGE_V2 = 3 };
enum Encoding { PLAIN = 0, PLAIN_DICTIONARY = 2, RLE_DICTIONARY = 8 };
enum Codec { UNCOMPRESSED, SNAPPY, ZSTD };
constexpr i64 NO_CHECKSUM = -(1ll << 40);

// How a stored value becomes an entry's value. A code is its place in the dictionary, plus `first_code`.
enum Conversion {
    COPY_32, COPY_64, INT32_TO_INT64, UINT32_TO_INT64,
    INT32_TO_DOUBLE, UINT32_TO_DOUBLE, INT64_TO_DOUBLE, UINT64_TO_DOUBLE, CODE,
};

// This is `Page` of seqfeat/parquet/pages.py with its address on the GPU, and then the page's work space.
struct Header {
    i64 kind, levels, encoding, codec, checksum;
    const u8* address;
    i64 level_bytes, repetition_bytes, definition_bytes, stored_bytes, data_bytes;
    u8* decompressed;  // if it has a codec
    u8* expanded;      // a byte for each repetition level, and then one for each definition level
    u32* indices;      // one for each level, if the values are indices into a dictionary
    i64 range;

    __device__ const u8* stored() const { return address + level_bytes; }
    __device__ const u8* data() const { return codec == UNCOMPRESSED ? stored() : decompressed; }
};

// What a column's levels mean. An entry is one value, or a vector of `width` values.
struct Layout {
    u32 max_repetition;
    u32 max_definition;    // that of a value
    u32 entry_repetition;  // a level with at most this repetition starts an entry, or an empty row
    u32 entry_definition;  // a level with less is an empty or null row
    u32 null_definition;   // one with at least `entry_definition` and less than this is a null entry
    u32 width;
    u32 row_entries;       // in every row, or 0 if the rows may differ
    u32 value_bytes;       // as stored
    u32 conversion;
};

// A range is consecutive rows of one column chunk. Its first page may be a dictionary.
struct Range {
    Layout layout;
    u32 column;
    u32 first_page, last_page;
    u32 skipped_levels;  // of the first data page, and `dropped_levels` of the last, belong to other ranges
    u32 dropped_levels;
    u32 strings;         // in the dictionary that the host keeps
    u32 first_code;
};

// These count the wanted levels of some pages, or of part of one.
struct Counts {
    u32 rows, values, nulls;
};

struct PageState {
    u32 is_refused;      // because it is damaged or unusual, so that the host must decode the column
    Counts counts;
    u32 skipped_values;  // before the wanted levels
    u32 values_at;       // in the data
};

// These are a column's arrays.
struct Column {
    int* offsets;  // null if the column was refused
    void* values;
    bool* valid;   // null if no entry is null
    i64 first_page, last_page;
};

static_assert(sizeof(Header) == HEADER_BYTES && sizeof(Range) == RANGE_BYTES, "page_table.py differs");
static_assert(sizeof(PageState) == STATE_BYTES && sizeof(Column) == COLUMN_BYTES, "page_table.py differs");

// This is the block's own page, with what follows for it from its range.
struct Page {
    const Header& header;
    const Range& range;
    const Layout layout;
    const Header* dictionary;  // or null
    const Header* previous;    // the data page before it in the range, or null
    u32 first, stop;           // the levels that are wanted
    u8 *repetitions, *definitions;

    __device__ Page(const Header* headers, const Range* ranges)
        : header(headers[blockIdx.x]), range(ranges[header.range]), layout(range.layout) {
        dictionary = headers[range.first_page].kind == DICTIONARY_PAGE ? headers + range.first_page : nullptr;
        previous = blockIdx.x > range.first_page + bool(dictionary) ? &header - 1 : nullptr;
        first = previous ? 0 : range.skipped_levels;
        stop = header.levels - (blockIdx.x == range.last_page ? range.dropped_levels : 0);
        repetitions = header.expanded, definitions = header.expanded + header.levels;
    }

    // Returns whether the kernels know the encodings that the header names, and its sizes fit them.
    __device__ bool is_known() const {
        if (header.kind == DICTIONARY_PAGE) {
            const bool is_plain = header.encoding == PLAIN || header.encoding == PLAIN_DICTIONARY;
            return is_plain && header.levels * layout.value_bytes == header.data_bytes;
        }
        // In version 1, a length that is not 0 stands for levels that are not stored as runs.
        const bool has_runs = header.kind != DATA_PAGE ||
            !(header.repetition_bytes * layout.max_repetition + header.definition_bytes * layout.max_definition);
        const bool is_indexed = header.encoding == RLE_DICTIONARY || header.encoding == PLAIN_DICTIONARY;
        return has_runs && first < stop && (is_indexed || (header.encoding == PLAIN && layout.conversion != CODE));
    }
};
