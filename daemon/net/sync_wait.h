/* SPDX-License-Identifier: MIT */
/*
 * Holds a connection's output until the journal has stored whatever that output could reveal. Jobs
 * never see each other, so a job's connections wait only for the job's own commands.
 */
#pragma once

#include "daemon/proto/channel.h"

/** All zeroes holds nothing. The end of a closing connection counts as one more byte of output. */
struct hold {
    TAILQ_ENTRY(hold) in_list;
    uint64_t batch;  /* What it waits for, or 0. Only then is it in the list. */
    size_t sendable; /* The first bytes of the output. The caller subtracts what it sends. */
    size_t held;     /* The bytes after those that wait for the batch. Any more wait longer. */
};

/** All zeroes is an empty list. */
struct holds {
    TAILQ_HEAD(, hold) waiting;
    uint64_t last_stored; /* The recorder's, when they were last looked at. */
};

/** Work out how much of the channel's output may be sent. Call it after the turn's commit. */
void hold_update(struct holds *holds, struct hold *hold, const struct channel *channel);

/** Call @p wake for each hold whose batch has been stored since the last call. */
void holds_release(struct holds *holds, const struct recorder *recorder,
                   void (*wake)(struct hold *hold));

/** Take it out of the list, if it is there. */
void hold_drop(struct holds *holds, struct hold *hold);

/** Whether the channel's job writes faster than the disk does, so that its input must wait too. */
bool hold_pauses_input(const struct channel *channel);

static inline bool hold_is_waiting(const struct hold *hold)
{
    return hold->batch != 0;
}
