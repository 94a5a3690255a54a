/* SPDX-License-Identifier: MIT */
/* One connection to the daemon: its greeting, and whole frames in both directions. */
#pragma once

#include "client/transport.h"
#include "common/wire.h"

enum {
    /* Part of a header may be left over from the previous read. */
    RDZV_LINK_INPUT_SIZE = RDZV_TLS_READ_MIN + RDZV_REPLY_HEADER_SIZE,
    /* Long, since an abandoned connection stays in a slow daemon's listen queue. */
    RDZV_WELCOME_TIMEOUT_MS = 10000,
    RDZV_HEARTBEAT_MAX_MS = 10000, /* Keeps firewalls' state alive, whatever the peer timeout. */
};

struct rdzv_link {
    struct rdzv_transport transport;
    bool greeted;  /* The daemon's greeting has arrived. */
    bool welcomed; /* Set by the owner. Until then, only a short reply is accepted. */
    enum {
        RDZV_LINK_DIRECT,
        RDZV_LINK_TO_RELAY, /* The relay has not said yet whether it reaches the daemon. */
        RDZV_LINK_RELAYED,
    } route;         /* Set by the owner. */
    uint64_t number; /* Set by the owner: the connection's number in its hello. */

    uint64_t sent_at;
    uint64_t heard_at;
    uint64_t asked_at; /* When a heartbeat first fell due after heard_at, or RDZV_NEVER. */

    const struct rdzv_buffer *frame; /* Borrowed. It is sent before the output buffer. */
    size_t frame_sent;
    struct rdzv_buffer output;

    bool in_body;
    struct rdzv_wire_reply reply;
    struct rdzv_buffer body;
    size_t body_missing;
    size_t input_start, input_end;
    uint8_t input[RDZV_LINK_INPUT_SIZE];
};

/** Begin to connect, with the greeting and @p first queued. */
enum rdzv_status rdzv_link_open(const struct rdzv_sockaddr *address,
                                const struct rdzv_security *security,
                                const struct rdzv_wire_request *first, struct rdzv_link **out);

/** Accepts NULL. */
void rdzv_link_close(struct rdzv_link *link);

/** Return RDZV_ERR_UNREACHABLE, for a link that has not been welcomed in time. */
enum rdzv_status rdzv_link_fail_overdue(const struct rdzv_link *link);

/** When the link counts as dead, unless it is heard from. */
uint64_t rdzv_link_silent_at(const struct rdzv_link *link, uint64_t peer_timeout_ms);

/** When to look for another daemon, unless the link is heard from. This comes sooner. */
uint64_t rdzv_link_quiet_at(const struct rdzv_link *link, uint64_t peer_timeout_ms);

/**
 * Whether a later hello has been welcomed on @p current, which may be NULL. If both links lead to
 * one daemon, it has then refused or dropped @p link.
 */
static inline bool rdzv_link_is_superseded(const struct rdzv_link *link,
                                           const struct rdzv_link *current)
{
    return current && current->number > link->number;
}

/** What to poll for. For NULL, that is nothing. */
struct pollfd rdzv_link_interest(const struct rdzv_link *link);

/** Queue a copy of a short request. */
void rdzv_link_queue(struct rdzv_link *link, const struct rdzv_wire_request *request);

/** Queue an encoded request, zero-copy. The last flush must have returned true. */
void rdzv_link_attach_frame(struct rdzv_link *link, const struct rdzv_buffer *frame);

/** Stop borrowing @p frame, if it is attached. Its unsent rest is copied, and still sent. */
void rdzv_link_detach_frame(struct rdzv_link *link, const struct rdzv_buffer *frame);

/** Write what fits. Returns true if nothing is left. */
bool rdzv_link_flush(struct rdzv_link *link, uint64_t now);

/** Act on the events that poll() reported. Call rdzv_link_next() afterwards until it is done. */
enum rdzv_status rdzv_link_read(struct rdzv_link *link, short events, uint64_t now);

/**
 * Parse the next reply, or fail with RDZV_ERR_PROTOCOL.
 * @param out Receives the reply, valid until the next call; or NULL if more bytes are needed.
 */
enum rdzv_status rdzv_link_next(struct rdzv_link *link, const struct rdzv_wire_reply **out);

/** Take over the last reply's body. It is absent if it was empty. */
struct rdzv_value rdzv_link_take_body(struct rdzv_link *link);
