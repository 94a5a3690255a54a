/* SPDX-License-Identifier: MIT */
/*
 * A thread that sends one rank's reports, through a client of its own. It never takes the GIL. It
 * passes each probe on to the Python thread that reads the rank's calls, and answers in that
 * thread's place if it does not get to run.
 *
 * Nothing here waits for the daemon, and none of it may be called in a forked child.
 */
#pragma once

#include "common/buffer.h"
#include "common/report.h"

struct reporter;

/** What the Python thread has read. */
struct reading {
    uint32_t flags;
    uint64_t read_at_ms;
    char note[RDZV_REPORT_TEXT_MAX + 1];
    struct rdzv_buffer calls, stack; /* Encoded. The stack only after REQUEST_READING_AND_STACK. */
    uint32_t call_count, frame_count;
};

/** rdzv/torch/_watcher.py has these numbers too. */
enum request {
    REQUEST_NONE,
    REQUEST_READING,
    REQUEST_READING_AND_STACK, /* The stack could not be read out of memory. */
    REQUEST_STOP,
};

/** The job must exist. This reads the environment, and no later step does. */
enum rdzv_status reporter_start(const struct rdzv_client_options *options, const char *world,
                                uint32_t rank, struct reporter **out);

/** Wait up to @p timeout_ms for a request, which the next reporter_publish() answers. */
enum request reporter_await(struct reporter *reporter, uint64_t timeout_ms);

/** Say that the Python thread runs, and when the rank last entered or finished a call. */
void reporter_note_progress(struct reporter *reporter, uint64_t progress_at_ms);

/** Have @p reading sent, and take its buffers. */
void reporter_publish(struct reporter *reporter, struct reading *reading);

/** End the thread, and give it a moment to say goodbye to the daemon. */
void reporter_stop(struct reporter *reporter);

/** Stop it without waiting. The memory is released once the thread has ended. */
void reporter_free(struct reporter *reporter);

void reading_free(struct reading *reading);
