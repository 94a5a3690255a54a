/* SPDX-License-Identifier: MIT */
/*
 * Keeps the daemon's own delays from causing false timeouts and lost ranks. There are five kinds:
 * the daemon was stalled, it has not read a peer's input, it has not accepted a peer's connection,
 * it has held a peer's replies for the journal, or its lease has lapsed.
 */
#pragma once

#include "daemon/core/state.h"

struct loop;

enum {
    LOOP_TICK_MS = 100 /* The loop wakes at least this often, so a stall shows as a gap. */
};

/** Times are on the core's clock. */
struct own_delay {
    uint64_t congested_ms; /* When a new connection was last kept waiting, or RDZV_NEVER. */
    uint64_t lapsed_ms;    /* Since when the lease has been lapsed, or RDZV_NEVER. */
    bool has_long_lapse;   /* The storage has stalled, and the log says so. */
    uint64_t accepted;     /* connections_accepted, as of the last turn. */
};

/** Advance the core's clock, leaving out any stall. Call this first in any callback. */
void loop_read_clock(struct loop *loop);

/** The fair queues' flow for a job, which its children share. Accepts NULL. */
uint64_t own_delay_flow_of(const struct job *job);

/** Detect congestion. Call this once a turn, after running requests and before firing timers. */
void own_delay_observe(struct loop *loop, bool has_tls_backlog);

/** Count the link's peer as alive now: it seemed silent only because its input was not read. */
void own_delay_excuse_silence(struct link *link);

/** The same, when replies that waited for the journal are released or their link closes. */
void own_delay_excuse_sync_wait(struct loop *loop, struct link *link);

/* These serve struct core_host. Each returns when to ask again, or 0 if the deadline stands. */
uint64_t own_delay_postpone_timeout(struct core_host *host, const struct job *job, uint64_t due_ms);
uint64_t own_delay_postpone_loss(const struct loop *loop, const struct client *client,
                                 uint64_t due_ms, bool is_unread);
