/* SPDX-License-Identifier: MIT */
/*
 * Holds a connection's output until the journal has stored whatever that output could reveal. Jobs
 * never see each other, so a job's connections wait only for the job's own commands.
 */
#pragma once

#include "daemon/proto/channel.h"

/** All zeroes holds nothing. The end of a closing connection counts as one more byte of output. */
struct sync_wait {
    TAILQ_ENTRY(sync_wait) in_list;
    uint64_t batch;  /* What it waits for, or 0. Only then is it in the list. */
    size_t sendable; /* The first bytes of the output. The caller subtracts what it sends. */
    size_t held;     /* The bytes after those that wait for the batch. Any more wait longer. */
};

/** All zeroes is an empty list. */
struct sync_waits {
    TAILQ_HEAD(, sync_wait) waiting;
    uint64_t last_stored; /* The recorder's, when they were last looked at. */
};

/** Work out how much of the channel's output may be sent. Call it after the turn's commit. */
void sync_wait_update(struct sync_waits *waits, struct sync_wait *wait,
                      const struct channel *channel);

/** Call @p wake for each wait whose batch has been stored since the last call. */
void sync_waits_release(struct sync_waits *waits, const struct recorder *recorder,
                        void (*wake)(struct sync_wait *wait));

/** Take it out of the list, if it is there. */
void sync_wait_drop(struct sync_waits *waits, struct sync_wait *wait);

/** Whether the channel's job writes faster than the disk does, so that its input must wait too. */
bool sync_wait_pauses_input(const struct channel *channel);

static inline bool sync_wait_is_pending(const struct sync_wait *wait)
{
    return wait->batch != 0;
}
