/* SPDX-License-Identifier: MIT */
/*
 * Tells the daemon what this launcher runs, how its ranks are and how that went, and learns when
 * the job is ended from outside. It is all best effort: a daemon that is absent, restarts or
 * forgets us stops no rank.
 */
#pragma once

#include <sys/types.h>

#include "common/report.h"
#include "tools/rdzv-run/culprit.h"
#include "tools/rdzv-run/daemon.h"

/** This node's part of one attempt. */
struct launch_record {
    const char *job; /* The ranks' job. */
    int attempt, node, first_rank, ranks;
    const pid_t *pids; /* One for each rank. */
    char **command;    /* Ends in NULL. */
};

struct registration;

/**
 * Keep the record at the daemon, from a thread, which also keeps the job's ttl from running. It
 * copies its arguments, and never waits for the daemon. Only the job that the user named may be
 * created by it, and only until the daemon has first answered.
 * @param out Receives NULL on failure. Release it with registration_free().
 */
enum rdzv_status registration_start(const struct daemon *daemon, const struct launch_record *record,
                                    struct registration **out);

/** Have the reports say that a rank has ended, and how. Accepts NULL. */
void registration_note_end(struct registration *registration, int local_rank,
                           enum rdzv_rank_state state, const char *note);

/** Becomes readable, and stays so, once the job is aborted or destroyed. -1 for NULL. */
int registration_fd(const struct registration *registration);

/** The daemon's words for that, which live as long as the registration; until then NULL. */
const char *registration_reason(const struct registration *registration);

/** Withdraw the record, without waiting for the daemon. Accepts NULL. */
void registration_free(struct registration *registration);

/**
 * Report an outcome, for the daemon's log, history and metrics, and for `job show`. If @p job is
 * gone, the job that the user named gets the report. It gives up on a daemon that is silent for a
 * second, and leaves the thread's error as it was.
 * @param message May be NULL. Only its first RDZV_OUTCOME_MESSAGE_MAX bytes are sent.
 */
void registration_report(const struct daemon *daemon, const char *job, enum launch_outcome outcome,
                         int exit_status, const char *message, const struct culprit *culprit);
