/* SPDX-License-Identifier: MIT */
/* What the journal has its syncer do. */
#pragma once

#include "common/buffer.h"
#include "daemon/journal/compactor.h"
#include "daemon/journal/syncer.h"

/** The context of each. */
struct task {
    int folder, journal; /* Borrowed. */
    struct rdzv_buffer block;

    int new_journal; /* Taken over. */
    int spare;       /* Borrowed. */
    uint64_t spare_size;
    struct compaction_result compaction;
};

/** Append the block, and sync. */
syncer_task_fn task_append;

syncer_task_fn task_sync;

/**
 * Put a compaction's new journal in the journal's place, and make a new spare. If the journal stays
 * as it was, the reason is in compaction.error. The task itself fails only once the new journal has
 * its name.
 */
syncer_task_fn task_switch;

/** Fill in the block's header, and write it. Sets errno on failure. */
bool write_block(int fd, struct rdzv_buffer *block);
