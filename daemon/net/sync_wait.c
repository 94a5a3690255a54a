/* SPDX-License-Identifier: MIT */
/*
 * A busy job always has a command that is not stored yet. So output is tied to a batch once, when
 * it is first seen, and does not wait for what the job does afterwards.
 */
#include "daemon/net/sync_wait.h"

#include "daemon/core/client.h"
#include "daemon/core/job.h"

static const struct job *job_of(const struct channel *channel)
{
    return channel->link.client ? channel->link.client->job : NULL;
}

/* An admin sees every job. A connection that has lost its client may tell of the end of any. */
static uint64_t batch_revealed_by(const struct channel *channel)
{
    const struct client *client = channel->link.client;
    const struct job *job = job_of(channel);

    if (channel->state < CHANNEL_OPEN)
        return 0;
    /* An admin who has changed nothing must be able to get in, and find a job to destroy. */
    if (channel->core->recorder->is_stuck && client && !job && client->unrecorded)
        return 0;
    return job ? job->last_batch : channel->core->recorder->last_batch;
}

bool hold_pauses_input(const struct channel *channel)
{
    const struct recorder *recorder = channel->core->recorder;

    return recorder && recorder->is_backed_up && job_of(channel) &&
           job_of(channel)->last_batch > recorder->stored_batch;
}

void hold_drop(struct holds *holds, struct hold *hold)
{
    if (hold_is_waiting(hold))
        TAILQ_REMOVE(&holds->waiting, hold, in_list);
    hold->batch = 0;
    hold->held = 0;
}

void hold_update(struct holds *holds, struct hold *hold, const struct channel *channel)
{
    const struct recorder *recorder = channel->core->recorder;
    size_t total = channel->output.pending + (channel->state == CHANNEL_CLOSING);
    uint64_t batch = recorder ? batch_revealed_by(channel) : 0;

    if (!recorder || batch <= recorder->stored_batch) {
        hold_drop(holds, hold);
        hold->sendable = total;
        return;
    }
    if (!hold_is_waiting(hold) && (total > hold->sendable || hold_pauses_input(channel))) {
        if (TAILQ_EMPTY(&holds->waiting))
            TAILQ_INIT(&holds->waiting);
        TAILQ_INSERT_TAIL(&holds->waiting, hold, in_list);
        hold->batch = batch;
    }
    if (hold->batch == batch)
        hold->held = total - hold->sendable;
}

void holds_release(struct holds *holds, const struct recorder *recorder,
                   void (*wake)(struct hold *hold))
{
    struct hold *next;

    if (holds->last_stored == recorder->stored_batch)
        return;
    holds->last_stored = recorder->stored_batch;
    for (struct hold *hold = TAILQ_FIRST(&holds->waiting); hold; hold = next) {
        next = TAILQ_NEXT(hold, in_list);
        if (hold->batch <= recorder->stored_batch) {
            hold->sendable += hold->held;
            hold_drop(holds, hold);
            wake(hold);
        }
    }
}
