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
    PACER_IDLE_DIVISOR = 4,
    PACER_LONGEST_IDLE_MS = 4,
    PACER_UNAWAITED_MS = 20,
};

/** All zeroes is one that has seen no command. */
struct pacer {
    uint64_t open, syncing; /* The commands in those two batches. */
    uint64_t opened_ms, sync_began_ms;
    uint64_t expected, expected_by_ms;
};

static inline void pacer_count_command(struct pacer *pacer, uint64_t now_ms)
{
    if (pacer->open++ == 0)
        pacer->opened_ms = now_ms;
}

static inline void pacer_sync_begins(struct pacer *pacer, uint64_t now_ms)
{
    *pacer = (struct pacer){.syncing = pacer->open, .sync_began_ms = now_ms};
}

static inline void pacer_sync_ends(struct pacer *pacer, uint64_t now_ms)
{
    uint64_t took_ms = now_ms - pacer->sync_began_ms;

    pacer->expected = pacer->open + pacer->syncing;
    pacer->expected_by_ms = now_ms + MIN(took_ms / PACER_IDLE_DIVISOR, PACER_LONGEST_IDLE_MS);
}

/** @param is_awaited Whether any reply may be waiting for the open batch. */
static inline bool pacer_waits(const struct pacer *pacer, uint64_t now_ms, bool is_awaited)
{
    if (pacer->open == 0)
        return false;
    if (!is_awaited)
        return now_ms < pacer->opened_ms + PACER_UNAWAITED_MS;
    return pacer->open < pacer->expected && now_ms < pacer->expected_by_ms;
}
