// The first of the three kernels that decode Parquet pages, which page.cuh introduces.
#include "decode/checksum.cuh"
#include "decode/page.cuh"
#include "decode/snappy.cuh"

// Verifies the checksums that the host has not, and decompresses the pages that are Snappy.
PAGE_KERNEL decompress_pages(const Header* headers, PageState* states) {
    __shared__ Window window;
    const Header& header = headers[blockIdx.x];
    const Bytes whole = {header.address, u32(header.level_bytes + header.stored_bytes)};
    bool is_sound = header.checksum == NO_CHECKSUM || crc32(whole, window) == u32(header.checksum);
    if (is_sound && header.codec == SNAPPY) {
        const Bytes stored = {header.stored(), u32(header.stored_bytes)};
        is_sound = decompress_snappy(stored, header.decompressed, header.data_bytes, window);
    }
    if (!is_sound && threadIdx.x == 0) states[blockIdx.x].is_refused = 1;
}
