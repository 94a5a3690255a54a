/* SPDX-License-Identifier: MIT */
/*
 * Decides when a delay is the daemon's own, so that it counts against no peer. There are four
 * kinds: the daemon did not run, it has not read what a peer sent, it has not let a peer in, or it
 * has held a peer's replies for the journal.
 */
#pragma once

#include "daemon/core/state.h"

struct loop;

enum {
    LOOP_TICK_MS = 100 /* The loop must wake this often, or it is taken to have stalled. */
};

/** Times are on the core's clock. */
struct own_delay {
    uint64_t congested_ms; /* When a new connection was last kept waiting, or RDZV_NEVER. */
    uint64_t accepted;     /* The count of connections, as of the last turn. */
};

/** Move the core's clock up to the present, less any stall. Call this first in any callback. */
void loop_read_clock(struct loop *loop);

/** Call this once a turn, after running requests and before firing timers. */
void own_delay_observe(struct loop *loop, bool has_tls_backlog);

/** The link's peer has gone unheard until now only because we were not reading. */
void own_delay_excuse_silence(struct link *link);

/** The link's replies have been held for the journal until now, when they leave or it ends. */
void own_delay_excuse_sync_wait(struct loop *loop, struct link *link);

/* For struct core_host. */
uint64_t own_delay_postpone_timeout(struct core_host *host, const struct job *job, uint64_t due_ms);
uint64_t own_delay_postpone_loss(const struct loop *loop, const struct client *client,
                                 uint64_t due_ms, bool is_unread);
