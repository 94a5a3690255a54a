/* SPDX-License-Identifier: MIT */
/* What the daemon saw fail first in an attempt. The order in which ranks exit does not show it. */
#pragma once

#include "common/error.h"
#include "tools/rdzv-run/attempt_job.h"

struct cause {
    bool
        is_known; /* The daemon has a failure of this attempt, which the ranks have not got over. */
    pid_t pid;    /* The process that brought it about, if that is on this host; else 0. */
    char message[RDZV_ERRMSG_MAX]; /* Empty unless it is known. */
};

/** Ask the daemon. If it does not answer promptly, nothing is known. */
struct cause cause_find(const struct attempt_job *job);
