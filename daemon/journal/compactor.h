/* SPDX-License-Identifier: MIT */
/* A child process that writes a new journal from its frozen copy of the state. */
#pragma once

#include <sys/types.h>

#include "daemon/core/state.h"

struct loop;

struct compaction_result {
    uint64_t snapshot_size;
    uint64_t copied_to; /* The new journal has the old journal's commands up to this offset. */
    int error;
};

/** All zeroes is one that is not running. */
struct compactor {
    pid_t child;
    int new_journal;
    struct compaction_result *shared;
};

/**
 * Sets errno on failure.
 * @param size Where the journal's commands that come after the core's present state will begin.
 *             UINT64_MAX if it will get none.
 */
bool compactor_start(struct compactor *compactor, struct loop *loop, int folder, int journal,
                     uint64_t size);

/** True once the child has ended. The new journal is then the caller's, even after an error. */
bool compactor_poll(struct compactor *compactor, struct compaction_result *out);

/** Kill the child, if there is one, and remove its new journal. */
void compactor_cancel(struct compactor *compactor, int folder);
