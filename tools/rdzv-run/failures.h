/* SPDX-License-Identifier: MIT */
/* The failures of this node's ranks in one attempt, and which of them came first. */
#pragma once

#include "common/report.h"
#include "tools/rdzv-run/cause.h"
#include "tools/rdzv-run/keeper.h"
#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/outcome.h"
#include "tools/rdzv-run/report.h"

struct rank_failure {
    struct keeper_event event;
    uint64_t at_ms;
    bool was_told_to_stop; /* Then it caused nothing, whatever else is known of it. */
};

struct failures {
    const struct nodes *nodes;
    struct rank_failure *list; /* In the order of their ends. */
    int count;
    uint64_t oom_kills; /* Before the ranks started. */
    pid_t lost_pid;     /* The rank that the daemon says was lost first, or 0. */
    struct cause cause; /* What the daemon had seen fail when the first rank ended. */
};

/** Call failures_free() whatever the result. */
enum rdzv_status failures_init(struct failures *failures, const struct nodes *nodes);

void failures_free(struct failures *failures);

void failures_add(struct failures *failures, const struct keeper_event *event,
                  bool was_told_to_stop);

/** A rank that fails can be slower to exit than the ranks that fail for having lost it. */
void failures_ask_daemon(struct failures *failures, const struct attempt_job *job, pid_t keeper);

/** Put the end of a rank into words that can follow its name, and return its state. */
enum rdzv_rank_state failures_describe_end(const struct failures *failures, int wait_status,
                                           char out[END_TEXT_MAX]);

/** Write the message for a rank's failure, and return the exit status. */
int failures_describe(const struct failures *failures, const struct keeper_event *event,
                      char out[RDZV_ERRMSG_MAX]);

/**
 * Fill in the status, the texts, the time, the place and the blame of the first failure, of which
 * there must be one. The blame is never BLAME_FIRST, which depends on the other nodes.
 * @param output Has been drained.
 */
void failures_conclude(const struct failures *failures, struct output *output,
                       struct outcome *outcome);
