/* SPDX-License-Identifier: MIT */
/* A job may have more groups than one turn of the loop can fail or free, so that goes in steps. */
#pragma once

#include "daemon/core/group.h"

/** How many more members the job may deal with in this millisecond. */
size_t job_work_budget(const struct job *job);

/** Take @p members off that allowance. */
void job_spend_work(struct job *job, size_t members);

/** Begin to fail the waits of an aborted job, and then its groups. */
void begin_abort(struct job *job);

/** Carry on with that in a job from a snapshot. */
void job_continue_abort(struct job *job);

/** Take all waits and groups from the job and its clients, with no answer and no event. */
void discard_groups(struct job *job);

/** Free some discarded groups. Returns whether none is left. */
bool teardown_free_some(struct core *core);
