/* SPDX-License-Identifier: MIT */
/* Checksums blocks. A header has its own CRC, so a damaged size never passes for a torn write. */
#include "daemon/journal/blocks.h"

#include <zlib.h>

#include "common/error.h"
#include "common/wire.h"

enum {
    MAGIC_SIZE = 8,
    CHECKED_SIZE = 12
};

static uint32_t checksum(const void *bytes, size_t size)
{
    return (uint32_t)crc32_z(0, bytes, size);
}

/* Both kinds of header end with the checksum of the bytes before. */
static bool header_is_intact(const uint8_t *header)
{
    return rdzv_load_u32(header + CHECKED_SIZE) == checksum(header, CHECKED_SIZE);
}

void file_header_encode(uint8_t out[FILE_HEADER_SIZE], const char *magic, uint32_t version)
{
    memcpy(out, magic, MAGIC_SIZE);
    rdzv_store_u32(out + MAGIC_SIZE, version);
    rdzv_store_u32(out + CHECKED_SIZE, checksum(out, CHECKED_SIZE));
}

enum rdzv_status file_header_decode(struct rdzv_bytes file, const char *magic, uint32_t *version)
{
    const uint8_t *header = file.data;

    if (file.size < FILE_HEADER_SIZE || memcmp(header, magic, MAGIC_SIZE) != 0 ||
        !header_is_intact(header))
        return rdzv_fail(RDZV_ERR_INVALID, "its header is damaged, or it is not rdzvd's");

    *version = rdzv_load_u32(header + MAGIC_SIZE);
    if (*version == 0 || *version > FORMAT_VERSION)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "it has format %u, and rdzvd %s knows formats up to %d: run a newer rdzvd",
                         *version, PACKAGE_VERSION, FORMAT_VERSION);
    return RDZV_OK;
}

void block_seal(uint8_t *block, size_t size)
{
    rdzv_store_u64(block, size - BLOCK_HEADER_SIZE);
    rdzv_store_u32(block + 8, checksum(block + BLOCK_HEADER_SIZE, size - BLOCK_HEADER_SIZE));
    rdzv_store_u32(block + CHECKED_SIZE, checksum(block, CHECKED_SIZE));
}

static bool any_header_after(struct rdzv_bytes file, size_t offset)
{
    const uint8_t *data = file.data;

    while (++offset + BLOCK_HEADER_SIZE <= file.size) {
        uint64_t size = rdzv_load_u64(data + offset);

        /* Test the size first, which is cheap and rules out most offsets. */
        if (size > 0 && size <= UINT32_MAX && header_is_intact(data + offset))
            return true;
    }
    return false;
}

enum block_state block_read(struct rdzv_bytes file, size_t offset, struct rdzv_bytes *payload)
{
    const uint8_t *header = (const uint8_t *)file.data + offset;
    size_t rest = file.size - offset;

    if (rest < BLOCK_HEADER_SIZE)
        return rest == 0 ? BLOCK_NONE : BLOCK_TORN;
    if (!header_is_intact(header))
        return any_header_after(file, offset) ? BLOCK_DAMAGED : BLOCK_TORN;

    uint64_t size = rdzv_load_u64(header);
    rest -= BLOCK_HEADER_SIZE;
    if (size > rest)
        return BLOCK_TORN;
    *payload = rdzv_mem(header + BLOCK_HEADER_SIZE, size);
    if (rdzv_load_u32(header + 8) == checksum(payload->data, size))
        return BLOCK_WHOLE;
    return size == rest ? BLOCK_TORN : BLOCK_DAMAGED;
}
