/* SPDX-License-Identifier: MIT */
/*
 * What launchers tell the daemon: the ranks that each runs, and how a launch went. A launch's
 * record belongs to a request that waits for the job's abort, and goes with that request.
 */
#pragma once

#include "daemon/core/client.h"

struct launch {
    struct client *client;
    TAILQ_ENTRY(launch) in_job;
    uint64_t since_ms;
    uint32_t attempt, node, first_rank;
    struct blob *pids; /* A little-endian u32 for each rank. */
    struct blob *command;
};

/** A launcher's report. The head of a family keeps the latest. */
struct launch_report {
    enum launch_outcome outcome;
    int64_t exit_status;
    uint64_t at_ms;
    uint32_t pid;
    struct blob *job, *host; /* Escaped text. */
    struct blob *message;    /* The user's bytes. */
};

/** Give a client of a job, which has none, an empty record. NULL if out of memory. */
struct launch *launch_new(struct client *client);

/** Accepts NULL. */
void launch_free(struct launch *launch);

static inline uint32_t launch_rank_count(const struct launch *launch)
{
    return (uint32_t)(blob_bytes(launch->pids).size / sizeof(uint32_t));
}

void launch_log_start(const struct launch *launch);

/* The launcher's client has expired. */
const char *launch_loss_cause(const struct launch *launch);
void launch_log_loss(const struct launch *launch);

/** "succeeded", "failed" and so on. */
const char *launch_outcome_name(enum launch_outcome outcome);

/** Count and log a report about @p job, and hand it over to the head of that job's family. */
void launch_report_keep(struct job *job, struct launch_report *report);

/** Accepts NULL. */
void launch_report_free(struct launch_report *report);
