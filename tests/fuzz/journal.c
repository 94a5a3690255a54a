/* SPDX-License-Identifier: MIT */
/* The target "journal": the input as a block with valid checksums, and again as what follows it. */
#include "daemon/journal/blocks.h"
#include "tests/fuzz/rig.h"

enum {
    DAY_MS = 24 * 60 * 60 * 1000
};

static void load_as(uint32_t version, struct rdzv_bytes input)
{
    struct rdzv_buffer file = {0};
    struct rig rig;

    rdzv_buffer_append(&file, (uint8_t[FILE_HEADER_SIZE + BLOCK_HEADER_SIZE]){0},
                       FILE_HEADER_SIZE + BLOCK_HEADER_SIZE);
    rdzv_buffer_append(&file, input.data, input.size);
    rdzv_buffer_append(&file, input.data, input.size);
    require(!file.failed);
    file_header_encode(file.data, JOURNAL_MAGIC, version);
    block_seal(file.data + FILE_HEADER_SIZE, BLOCK_HEADER_SIZE + input.size);

    rig_init(&rig);
    rig_load(&rig, rdzv_mem(file.data, file.size));
    rdzv_buffer_free(&file);

    /* Whole or salvaged, the state must survive a snapshot and the firing of all its timers. */
    rig_compact(&rig);
    rig_advance(&rig, (uint64_t)2 * DAY_MS);
    rig_finish(&rig);
}

void fuzz_journal(struct rdzv_bytes input)
{
    for (uint32_t version = 1; version <= FORMAT_VERSION; version++)
        load_as(version, input);
}
