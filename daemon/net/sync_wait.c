/* SPDX-License-Identifier: MIT */
/*
 * Ties output to the journal's batches. A busy job always has an unstored command, so output is
 * tied to a batch once, when first seen, and does not wait for the job's later commands.
 */
#include "daemon/net/sync_wait.h"

#include "common/clock.h"
#include "daemon/core/client.h"
#include "daemon/core/job.h"

static const struct job *job_of(const struct channel *channel)
{
    return channel->link.client ? channel->link.client->job : NULL;
}

/* An admin sees every job. A connection that has lost its client may reveal any job's end. */
static uint64_t batch_revealed_by(const struct channel *channel)
{
    const struct client *client = channel->link.client;
    const struct job *job = job_of(channel);

    /* What a relay is sent has already waited, in its stream. */
    if (channel->state < CHANNEL_OPEN || (channel->is_relay && client))
        return 0;
    /* With the disk full, an unrecorded admin must still get in, to find a job to destroy. */
    if (channel->core->recorder->is_stuck && client && !job && client->unrecorded)
        return 0;
    return job ? job->last_batch : channel->core->recorder->last_batch;
}

bool sync_wait_pauses_input(const struct channel *channel)
{
    const struct recorder *recorder = channel->core->recorder;

    return recorder && recorder->is_backed_up && job_of(channel) &&
           job_of(channel)->last_batch > recorder->stored_batch;
}

void sync_wait_drop(struct sync_waits *waits, struct sync_wait *wait)
{
    if (sync_wait_is_pending(wait))
        TAILQ_REMOVE(&waits->waiting, wait, in_list);
    wait->is_pending = false;
    wait->held = 0;
}

static bool lease_covers(const struct recorder *recorder, uint64_t time_ms)
{
    return !recorder->has_lease || time_ms < recorder->lease_end_ms;
}

bool lease_has_lapsed(const struct recorder *recorder)
{
    return recorder && recorder->has_lease && !lease_covers(recorder, rdzv_boot_time_ms());
}

/*
 * A renewal also covers all that was produced before it began. So storage that is too slow to keep
 * a lease alive makes the daemon slow, and not silent.
 */
void sync_wait_update(struct sync_waits *waits, struct sync_wait *wait,
                      const struct channel *channel)
{
    const struct recorder *recorder = channel->core->recorder;
    size_t total = channel->output.pending + (channel->state == CHANNEL_CLOSING);
    uint64_t batch = recorder ? batch_revealed_by(channel) : 0;
    bool is_covered = !lease_has_lapsed(recorder);

    if (!recorder || (batch <= recorder->stored_batch && is_covered)) {
        sync_wait_drop(waits, wait);
        wait->sendable = total;
    } else if (wait->is_pending) {
        if (wait->batch == batch && is_covered)
            wait->held = total - wait->sendable;
    } else if (total > wait->sendable || sync_wait_pauses_input(channel)) {
        if (TAILQ_EMPTY(&waits->waiting))
            TAILQ_INIT(&waits->waiting);
        TAILQ_INSERT_TAIL(&waits->waiting, wait, in_list);
        wait->is_pending = true;
        wait->batch = batch;
        wait->seen_ms = is_covered ? 0 : rdzv_boot_time_ms();
        wait->held = total - wait->sendable;
    }
}

void sync_waits_release(struct sync_waits *waits, const struct recorder *recorder,
                        void (*wake)(struct sync_wait *wait))
{
    struct sync_wait *next;

    if (waits->last_stored == recorder->stored_batch &&
        waits->last_lease_end_ms == recorder->lease_end_ms)
        return;
    waits->last_stored = recorder->stored_batch;
    waits->last_lease_end_ms = recorder->lease_end_ms;
    for (struct sync_wait *wait = TAILQ_FIRST(&waits->waiting); wait; wait = next) {
        next = TAILQ_NEXT(wait, in_list);
        if (wait->batch <= recorder->stored_batch && lease_covers(recorder, wait->seen_ms)) {
            wait->sendable += wait->held;
            sync_wait_drop(waits, wait);
            wake(wait);
        }
    }
}
