/* SPDX-License-Identifier: MIT */
/* Ends clients and jobs. What is too long for one turn of the loop goes in steps. */
#pragma once

#include "daemon/core/group.h"

/* A few milliseconds of work. It decides which waits a command ends, so journals depend on it. */
enum {
    MEMBERS_PER_STEP = 1024
};

/** How many more members the job may deal with in this millisecond. */
size_t job_work_budget(const struct job *job);

/** Take @p members off that budget. */
void job_spend_work(struct job *job, size_t members);

/** Free the client and all that it owns. Its ranks that have not left are lost. */
void client_free(struct client *client);

/**
 * client_free() in steps, which its timer brings. This one lets go of members until that has cost
 * @p most, as members_abandon() counts. 0 means no limit.
 */
void client_end(struct client *client, size_t most);

/** Fail everything that waits, now and until the next reset. */
void job_abort(struct job *job, struct blob *message);

/** Start the timer that takes the next steps of an abort. */
void job_continue_abort(struct job *job);

/* Each stops once it has touched @p most members. The groups fail once no wait is left. */
void job_abort_waits(struct job *job, size_t most);
void job_abort_groups(struct job *job, size_t most);

/** Expel the clients, and start again with no keys. */
enum rdzv_status job_reset(struct job *job);

/** Expel the clients, telling them @p cause, and free the job. */
void job_free(struct job *job, const char *cause);

/** Take one step in freeing what has been discarded. True once nothing is left. */
bool teardown_free_some(struct core *core);
