/* SPDX-License-Identifier: MIT */
/* Log compaction: a forked child writes a snapshot of its copy of the state as a new journal. */
#pragma once

#include <sys/types.h>

#include "daemon/core/state.h"

struct loop;

struct compaction_result {
    uint64_t snapshot_size;
    uint64_t copied_to; /* The new journal has the old journal's commands up to this offset. */
    int error;
};

/** All zeroes is a compactor that is not running. */
struct compactor {
    pid_t child;
    int new_journal;
    struct compaction_result *shared;
};

/**
 * Fork the child. Sets errno on failure.
 * @param size The offset in @p journal at which commands after the snapshot will begin, or
 *             UINT64_MAX if none will be appended.
 */
bool compactor_start(struct compactor *compactor, struct loop *loop, int folder, int journal,
                     uint64_t size);

/** True once the child has ended. The new journal is then the caller's, even after an error. */
bool compactor_poll(struct compactor *compactor, struct compaction_result *out);

/** Kill the child, if there is one, and remove its new journal. */
void compactor_cancel(struct compactor *compactor, int folder);
