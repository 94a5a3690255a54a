/* SPDX-License-Identifier: MIT */
/* Ends clients and jobs. Long teardowns are incremental, so that they stall no other job. */
#pragma once

#include "daemon/core/group.h"

/* A few milliseconds of work. Replay depends on this value: it decides which waits a step ends. */
enum {
    MEMBERS_PER_STEP = 1024
};

/** A family's rate limit: how many more members teardown may touch in this millisecond. */
size_t job_work_budget(const struct job *job);

/** Subtract @p members from job_work_budget(). */
void job_spend_work(struct job *job, size_t members);

/** Free the client and all that it owns. Its ranks that have not left are lost. */
void client_free(struct client *client);

/**
 * One step of an incremental client_free(). The client's timer runs the next. A step releases
 * members until its cost, as members_abandon() counts it, reaches @p most. 0 means no limit.
 */
void client_end(struct client *client, size_t most);

/**
 * Fail the waits and groups of the job and of its children, and refuse new waits until a reset.
 * Those of them that are aborted already stay as they are.
 */
void job_abort(struct job *job, struct blob *message);

/** Start the timer that takes the next steps of an abort. */
void job_continue_abort(struct job *job);

/* The two phases of an abort: waits, then groups. Each stops after touching @p most members. */
void job_abort_waits(struct job *job, size_t most);
void job_abort_groups(struct job *job, size_t most);

/** Expel the clients, and start again with no keys and no children. */
enum rdzv_status job_reset(struct job *job);

/** Expel the clients, telling them @p cause, and free the job and its children. */
void job_free(struct job *job, const char *cause);

/** Take one step in freeing what has been discarded. True once nothing is left. */
bool teardown_free_some(struct core *core);
