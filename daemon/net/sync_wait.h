/* SPDX-License-Identifier: MIT */
/*
 * The write-ahead rule: output is held until the journal has stored every command that it could
 * reveal. Jobs never see each other, so a job's connections wait only for that job's commands.
 * With a standby, all output is also held until the lease shows that this daemon was still active
 * when it produced that output.
 */
#pragma once

#include "daemon/proto/channel.h"

/** All zeroes holds nothing. A pending close counts as one more byte of output. */
struct sync_wait {
    TAILQ_ENTRY(sync_wait) in_list;
    bool is_pending;  /* It is in the list. */
    uint64_t batch;   /* The awaited batch. */
    uint64_t seen_ms; /* The time that the lease must cover. */
    size_t sendable;  /* Leading bytes that may be sent. The caller subtracts what it sends. */
    size_t held;      /* The next bytes, which wait for the batch. Any more need a later batch. */
};

/** All zeroes is an empty list. */
struct sync_waits {
    TAILQ_HEAD(, sync_wait) waiting;
    uint64_t last_stored, last_lease_end_ms; /* The recorder's, at the last sync_waits_release(). */
};

/** Work out how much of the channel's output may be sent. Call it after the turn's commit. */
void sync_wait_update(struct sync_waits *waits, struct sync_wait *wait,
                      const struct channel *channel);

/** Call @p wake for each wait that the journal has satisfied since the last call. */
void sync_waits_release(struct sync_waits *waits, const struct recorder *recorder,
                        void (*wake)(struct sync_wait *wait));

/** Remove @p wait from the list, if it is there. */
void sync_wait_drop(struct sync_waits *waits, struct sync_wait *wait);

/** Backpressure: whether the channel's job outruns the disk, so that reading must pause. */
bool sync_wait_pauses_input(const struct channel *channel);

/** Whether another daemon may have taken over by now, for all that this one knows. Accepts NULL. */
bool lease_has_lapsed(const struct recorder *recorder);

static inline bool sync_wait_is_pending(const struct sync_wait *wait)
{
    return wait->is_pending;
}
