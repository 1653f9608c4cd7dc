// What a pooling kernel is told at run time. seqfeat/backends/launch.py fills these in, field for field.
#pragma once

using i64 = long long;
using u64 = unsigned long long;

struct Slot {
    const i64* ids;       // null where an entry is its own row of `values`
    const void* values;
    const void* weights;  // parallel to the entries
    i64 entry_count;
    // A positional table holds the `id_count` ids from `lowest_id`, which is in `lowest_row`.
    i64 lowest_id;
    i64 id_count;
    i64 lowest_row;
    i64 foreign_bits;     // no key of a keyed table equals an id that has one of these
    i64 has_padding;
    i64 padding_id;
};

// Segments are numbered slot * rows + row.
struct Launch {
    const Slot* slots;
    const i64* starts;  // [segments]
    const i64* ends;    // [segments]
    const void* carried;  // [segments][width]: the sums to go on from, if any
    // With a half-life, there is one slot, and an entry's weight is `decay` of its time and the segment's anchor.
    const i64* times;     // parallel to the entries
    const i64* anchors;   // [segments]
    const double* scales; // [segments]: what the anchor itself has decayed to, which only a sum depends on
    // In a blend, there is one slot and one reducer. Either matrix is [segments][width], or null.
    const void* into_result;  // the result becomes result_own * itself + result_theirs * this
    const void* into_total;   // a second plane gets total_own * the result + total_theirs * this
    void* results;      // [reducers][segments][width]
    i64* counts;        // [segments]: entries pooled
    i64* unknown;       // [segments]: ids that the table lacks
    i64 rows;
    i64 segments;
    i64 width;          // columns to pool
    i64 stride;         // values from one row to the next
    i64 unknown_as_zero;
    i64 has_pad_value;
    double empty;
    double pad_value;
    double half_lives_per_tick;
    double result_own, result_theirs, total_own, total_theirs;
};

// A segment of more than PIECE entries is cut into pieces, which lie next to each other and in order.
struct Piece {
    i64 segment, start, length;
};

struct LongSegment {
    i64 segment, first_piece, pieces;
};
