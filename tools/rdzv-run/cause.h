/* SPDX-License-Identifier: MIT */
/* The root cause of a failed attempt, as the daemon saw it. The order of exits does not show it. */
#pragma once

#include "common/error.h"
#include "tools/rdzv-run/attempt_job.h"
#include "tools/rdzv-run/culprit.h"

struct cause {
    bool is_known; /* This attempt has a failure that the ranks have not recovered from. */
    pid_t pid;     /* The process that caused it, if that is on this host; else 0. */
    char message[RDZV_ERRMSG_MAX]; /* Empty unless the cause is known. */
    struct culprit culprit;        /* Likewise. */
};

/** Ask the daemon. If it does not answer promptly, nothing is known. */
struct cause cause_find(const struct attempt_job *job);
