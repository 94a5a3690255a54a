/* SPDX-License-Identifier: MIT */
/*
 * Decides how long a batch stays open, so that fewer syncs do the same work.
 *
 * Clients that have just been answered tend to write again at once. If the next sync began without
 * them they would wait for two, and the clients would stay split in two halves that take turns.
 *
 * And while ranks are arriving at a round, no reply waits. A sync begun then would only delay the
 * one that the last rank needs.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

enum {
    /* Replies wait for others' requests for at most this part of the last sync, and this long. */
    COMMIT_DELAY_IDLE_DIVISOR = 4,
    COMMIT_DELAY_LONGEST_IDLE_MS = 4,
    COMMIT_DELAY_UNAWAITED_MS = 20,
};

/** All zeroes is one that has seen no command. */
struct commit_delay {
    uint64_t open, syncing; /* The commands in those two batches. */
    uint64_t opened_ms, sync_began_ms;
    uint64_t expected, expected_by_ms;
};

static inline void commit_delay_count_command(struct commit_delay *delay, uint64_t now_ms)
{
    if (delay->open++ == 0)
        delay->opened_ms = now_ms;
}

static inline void commit_delay_sync_begins(struct commit_delay *delay, uint64_t now_ms)
{
    *delay = (struct commit_delay){.syncing = delay->open, .sync_began_ms = now_ms};
}

static inline void commit_delay_sync_ends(struct commit_delay *delay, uint64_t now_ms)
{
    uint64_t took_ms = now_ms - delay->sync_began_ms;

    delay->expected = delay->open + delay->syncing;
    delay->expected_by_ms =
        now_ms + MIN(took_ms / COMMIT_DELAY_IDLE_DIVISOR, COMMIT_DELAY_LONGEST_IDLE_MS);
}

/** @param is_awaited Whether any reply may be waiting for the open batch. */
static inline bool commit_delay_waits(const struct commit_delay *delay, uint64_t now_ms,
                                      bool is_awaited)
{
    if (delay->open == 0)
        return false;
    if (!is_awaited)
        return now_ms < delay->opened_ms + COMMIT_DELAY_UNAWAITED_MS;
    return delay->open < delay->expected && now_ms < delay->expected_by_ms;
}
