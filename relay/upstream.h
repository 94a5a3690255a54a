/* SPDX-License-Identifier: MIT */
/* The relay's one connection to the daemon: dials it, keeps it alive, and carries whole frames. */
#pragma once

#include <event2/event.h>

#include "client/state.h"

struct upstream;

struct upstream_handler {
    /** Whether anybody needs a connection. There is no other reason to dial. */
    bool (*is_wanted)(struct upstream *upstream);
    /** upstream_is_usable() has become true. @p is_new is false if a silent link has recovered. */
    void (*on_usable)(struct upstream *upstream, bool is_new);
    /** The link has broken, or a new one has replaced it. */
    void (*on_lost)(struct upstream *upstream);
    /** Each of the daemon's addresses has failed, for the reason in upstream->failure. */
    void (*on_dial_failure)(struct upstream *upstream);
    void (*on_frame)(struct upstream *upstream, const struct rdzv_wire_reply *frame);
    /** upstream_has_room() has become true. */
    void (*on_room)(struct upstream *upstream);
};

struct upstream {
    const struct upstream_handler *handler;
    const struct rdzv_client_config *config;
    struct event_base *base;
    struct rdzv_security security;

    struct rdzv_link *link; /* Welcomed, but perhaps silent; or NULL. */
    struct event *link_event;
    struct rdzv_connector connector;
    struct event *candidate_events[RDZV_ENDPOINT_ADDRESSES_MAX];
    bool is_suspect; /* The current link has been silent for too long. */
    struct {
        enum rdzv_status status;
        int error_number;
        char message[RDZV_ERRMSG_MAX / 2];
    } failure; /* The status of the last round of attempts, and the reason of the last attempt. */

    uint8_t client_id[RDZV_CLIENT_ID_SIZE];
    uint64_t attempts;
    uint64_t peer_timeout_ms;
    uint64_t heartbeat_at;
    uint64_t flush_at; /* When queued frames must leave, or RDZV_NEVER. */
    struct event *timer;
    uint64_t timer_at;
};

/** Borrows @p config. Call upstream_finish() whatever the result. */
enum rdzv_status upstream_init(struct upstream *upstream, struct event_base *base,
                               const struct rdzv_client_config *config,
                               const struct upstream_handler *handler);

/** Send BYE, if that can be done without waiting, and release everything. */
void upstream_finish(struct upstream *upstream);

/** Dial, send heartbeats, and write what is queued. Call this before each wait for events. */
enum rdzv_status upstream_take_turn(struct upstream *upstream);

/** Whether there is a link on which new streams should open. */
static inline bool upstream_is_usable(const struct upstream *upstream)
{
    return upstream->link && !upstream->is_suspect;
}

/** A client has given up after @p silent_ms of silence. Replace the link if it is silent too. */
void upstream_suspect(struct upstream *upstream, uint64_t silent_ms);

/** Backpressure: whether there is a link, and streams may queue more data on it. */
bool upstream_has_room(const struct upstream *upstream);

/** Queue a frame, which may wait up to @p delay_ms for others. With no link it is dropped. */
void upstream_send(struct upstream *upstream, const struct rdzv_wire_request *frame,
                   uint64_t delay_ms);
