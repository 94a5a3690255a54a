/* SPDX-License-Identifier: MIT */
/* The file format of journals and hand-overs: a header, then checksummed blocks. */
#pragma once

#include <rdzv/rdzv.h>

#define JOURNAL_MAGIC "RDZVJRNL"
#define HANDOVER_MAGIC "RDZVHAND"

enum {
    FORMAT_VERSION = 2, /* Of both kinds of file, since both begin with a snapshot. */
    FILE_HEADER_SIZE = 16,
    BLOCK_HEADER_SIZE = 16,
};

void file_header_encode(uint8_t out[FILE_HEADER_SIZE], const char *magic, uint32_t version);

/** A version after FORMAT_VERSION gives RDZV_ERR_UNSUPPORTED. */
enum rdzv_status file_header_decode(struct rdzv_bytes file, const char *magic, uint32_t *version);

/** Fill in the header of a block of @p size bytes, header included. */
void block_seal(uint8_t *block, size_t size);

enum block_state {
    BLOCK_WHOLE,
    BLOCK_NONE, /* The file ends here. */
    BLOCK_TORN, /* A bad last block, as a crash in the middle of a write leaves. */
    BLOCK_DAMAGED,
};

/** Examine the block at @p offset, which is at most the file's size. */
enum block_state block_read(struct rdzv_bytes file, size_t offset, struct rdzv_bytes *payload);
