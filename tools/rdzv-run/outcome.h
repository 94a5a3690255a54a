/* SPDX-License-Identifier: MIT */
/* How an attempt ended on one node, and which node's outcome explains the whole job's. */
#pragma once

#include <jansson.h>

#include "common/error.h"

/* How likely a node's failure is to be the root cause. The highest is reported. */
enum blame {
    BLAME_NONE,
    BLAME_FOLLOWER,  /* The node failed after hearing of another node's failure. */
    BLAME_FIRST,     /* The node failed, or was told to stop, before hearing of any. */
    BLAME_LOST_RANK, /* The daemon says that the others failed for having lost this rank. */
};

struct outcome {
    int status;      /* For our own exit. */
    int stop_signal; /* The signal that asked this launcher to stop, or 0. */
    enum blame blame;
    bool may_restart;
    char message[RDZV_ERRMSG_MAX]; /* May be empty. */
};

/** A failure of the launcher's own, with the thread's error detail. */
struct outcome outcome_of_error(void);

/** Encode an outcome for the other launchers. Returns NULL if out of memory. */
json_t *outcome_encode(const struct outcome *outcome, int node, const char *host);

/** The outcome of the job, from an array of each node's. Every node works out the same. */
struct outcome outcome_merge(const json_t *encoded);
