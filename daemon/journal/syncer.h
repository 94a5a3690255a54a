/* SPDX-License-Identifier: MIT */
/* The journal's I/O thread, which keeps syncs off the loop. It runs one operation at a time. */
#pragma once

#include <pthread.h>
#include <semaphore.h>

#include "common/buffer.h"
#include "daemon/journal/compactor.h"
#include "daemon/journal/state_dir.h"

/** In a term, each operation that succeeds ends by renewing the lease. */
enum syncer_op {
    SYNCER_IDLE,
    SYNCER_APPEND, /* Append the block, and sync. */
    SYNCER_SYNC,
    SYNCER_RENEW, /* Only that. */
    /*
     * Put a compaction's new journal in place, and make a new spare. A failure to complete it
     * keeps the old journal and sets compaction.error. Only a later one fails the operation.
     */
    SYNCER_REPLACE,
};

/** Zero this struct, set files, and call syncer_start(). */
struct syncer {
    pthread_t thread;
    sem_t has_op, has_result;
    int wake_fd; /* An eventfd that each result makes readable. The caller reads it. */
    enum syncer_op op;
    int error, renewal_error;
    uint64_t lease_end_ms;

    /* The operation's arguments. They belong to the thread while the syncer is not idle. */
    struct journal_files files; /* Borrowed, as is the spare. */
    int spare;
    int new_journal; /* Taken over. */
    uint64_t spare_size;
    struct rdzv_buffer block;
    struct compaction_result compaction;
};

enum rdzv_status syncer_start(struct syncer *syncer);

/** Begin an operation. The syncer must be idle. */
void syncer_run(struct syncer *syncer, enum syncer_op op);

/** Whether the operation has ended, so that syncer_finish() will not wait. */
bool syncer_is_done(struct syncer *syncer);

/** Wait for the operation, and make the syncer idle. Returns its errno, or 0. */
int syncer_finish(struct syncer *syncer);

/** End the thread, which must be idle. */
void syncer_stop(struct syncer *syncer);

/** Fill in the block's header, and write it. Sets errno on failure. */
bool write_block(int fd, struct rdzv_buffer *block);
