/* SPDX-License-Identifier: MIT */
/*
 * The delay of a group commit: how long a batch stays open so that one sync serves more clients.
 *
 * Clients that have just been answered tend to write again at once. If the next sync began without
 * them, each would wait for two syncs, and the clients would stay split into alternating halves.
 *
 * While ranks are arriving at a round, no reply is waiting. A sync begun then would only delay the
 * sync that the last rank needs.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/util.h"

enum {
    /* An awaited batch is delayed by at most this fraction of the last sync, and this long. */
    COMMIT_DELAY_IDLE_DIVISOR = 4,
    COMMIT_DELAY_LONGEST_IDLE_MS = 4,
    COMMIT_DELAY_UNAWAITED_MS = 20,
};

/** All zeroes is the initial state. */
struct commit_delay {
    uint64_t open, syncing; /* The number of commands in the open batch and the syncing one. */
    uint64_t opened_ms, sync_began_ms;
    uint64_t expected, expected_by_ms; /* The open batch awaits this many commands, until then. */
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

/** Whether to keep the batch open. @p is_awaited says that a reply may be waiting for it. */
static inline bool commit_delay_waits(const struct commit_delay *delay, uint64_t now_ms,
                                      bool is_awaited)
{
    if (delay->open == 0)
        return false;
    if (!is_awaited)
        return now_ms < delay->opened_ms + COMMIT_DELAY_UNAWAITED_MS;
    return delay->open < delay->expected && now_ms < delay->expected_by_ms;
}
