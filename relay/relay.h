/* SPDX-License-Identifier: MIT */
/* What the parts of a relay share. Nothing here has to outlive the process. */
#pragma once

#include "common/peer_finder.h"
#include "relay/batching.h"
#include "relay/mux.h"

struct relay {
    struct event_base *base;
    struct rdzv_client_config config; /* If its job is empty, the relay serves any. */
    uint8_t digest[RDZV_RELAY_DIGEST_SIZE];
    struct peer_finder peer_finder;
    struct mux mux;
    struct batch batch;
    LIST_HEAD(, downstream) downstreams;
    bool ends_when_idle;                   /* The launcher wants it to end with its last client. */
    uint8_t scratch[RDZV_RELAY_FRAME_MAX]; /* For every read, so an idle client needs no buffer. */
};

/** @p relay must be zeroed. Call relay_finish() whatever the result, once it has no client. */
enum rdzv_status relay_init(struct relay *relay, const struct rdzv_client_options *options);
void relay_finish(struct relay *relay);

/** Write to the daemon, wait for events, and handle them. */
enum rdzv_status relay_take_turn(struct relay *relay);

/** Whether @p job is the relay's own, or has the name of one of its children. */
static inline bool relay_serves(const struct relay *relay, struct rdzv_bytes job)
{
    return !relay->config.job[0] || (rdzv_take_prefix(&job, relay->config.job) &&
                                     (job.size == 0 || rdzv_take_prefix(&job, ".")));
}
