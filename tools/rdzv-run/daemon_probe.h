/* SPDX-License-Identifier: MIT */
/*
 * Notices that the daemon is gone, which it cannot announce. That ends the job only if a launcher
 * served it. A shared daemon may come back, so ranks carry on without it, and a launcher gives up
 * on it only when it has no ranks to look after.
 */
#pragma once

#include <stdatomic.h>

#include "common/error.h"
#include "common/thread.h"

struct watch {
    /* Set these, and start it. */
    struct rdzv_client *client; /* Cancelled for good when the daemon is given up. */
    int abort_fd;               /* An eventfd, rung then. */
    bool is_served;
    _Atomic uint64_t patience_ms; /* May be lowered later. */

    atomic_bool ranks_run;
    atomic_bool gave_up;
    char reason[RDZV_ERRMSG_MAX]; /* Once it has given up. */

    bool started;
    int stop; /* An eventfd. */
    pthread_t thread;
};

enum rdzv_status watch_start(struct watch *watch);

/** Accepts a watch that was never started. */
void watch_stop(struct watch *watch);
