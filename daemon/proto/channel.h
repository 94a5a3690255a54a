/* SPDX-License-Identifier: MIT */
/*
 * A connection's input and output buffers, without its socket. The channel splits the input into
 * requests for a protocol to run, queues the replies, and applies backpressure to slow readers.
 */
#pragma once

#include "common/torch_wire.h"
#include "daemon/core/state.h"
#include "daemon/proto/output.h"

struct channel;

enum channel_state {
    CHANNEL_GREETING, /* Nothing is known of the peer yet. */
    CHANNEL_HELLO,    /* The peer has greeted, but no client is attached yet. */
    CHANNEL_OPEN,
    CHANNEL_CLOSING, /* Input is ignored. The owner tries to send the output, and closes. */
};

struct protocol {
    struct link_ops link_ops;
    bool has_torch_framing;
    /**
     * Run the first request in @p bytes, and return its size. If the request is incomplete, return
     * 0 after calling channel_expect() or channel_reject(), or setting to_discard. To defer the
     * request to a later turn of the loop, return 0 after channel_yield() has returned true.
     */
    size_t (*run_one)(struct channel *channel, const uint8_t *bytes, size_t size);
};

/* Callbacks to whoever holds the socket: net/connection.c, or a test. */
struct channel_owner {
    /** There is output to send, or the state has become CHANNEL_CLOSING. Must not call the core. */
    void (*wake)(struct channel *channel);
    /** The peer is being dropped for @p reason. */
    void (*log_drop)(struct channel *channel, const char *reason);
    /** Asked between requests: whether to yield to other connections. May be NULL. */
    bool (*turn_is_over)(struct channel *channel);
    /** Whether the daemon's own backlog keeps the peer's input unread. Only net/tls.c asks. */
    bool (*is_kept_waiting)(struct channel *channel);
    /** Run a relay's STREAM or RELAY request. Needed only with may_be_relay. */
    void (*run_for_relay)(struct channel *channel, const struct rdzv_wire_request *request);
};

struct channel {
    struct link link;
    const struct protocol *protocol;
    const struct channel_owner *owner;
    struct core *core;
    enum channel_state state;
    uint16_t version;  /* Of the native protocol, once the peer is greeted. */
    bool lacks_memory; /* The buffer for the arriving request could not be allocated. */
    bool yielded;      /* The time slice ended before all input had run. */
    bool may_be_relay; /* Set by the owner. */
    bool is_relay;     /* Its hello said so. */

    struct blob *input; /* Received and not yet run; NULL if there is nothing. */
    size_t expected;    /* The next request needs at least this many bytes. */
    size_t to_discard;  /* What is left of a refused request, to be skipped as it arrives. */
    struct torch_scan scan;
    struct output output;
};

void channel_init(struct channel *channel, struct core *core, const struct protocol *protocol,
                  const struct channel_owner *owner);

/** Detach from the client, and release the buffers. */
void channel_finish(struct channel *channel, bool closed_by_peer);

/**
 * Run complete requests, and buffer the rest. Call this with no bytes once the output has drained,
 * and in the turn after the channel has yielded.
 */
void channel_feed(struct channel *channel, const uint8_t *bytes, size_t size);

/** Backpressure: whether so much output is queued that no request runs. Reading may pause. */
bool channel_is_backed_up(const struct channel *channel);

/** After a write: drop a peer that leaves replies unread, if its job is far over its quota. */
void channel_check_backlog(struct channel *channel);

/* The rest is for the protocols to call. */

static inline struct channel *channel_of(struct link *link)
{
    return container_of(link, struct channel, link);
}

static inline struct account *channel_account(const struct channel *channel)
{
    return link_account(channel->core, &channel->link);
}

/** Implements link_ops.yield. */
bool channel_yield(struct link *link);

/** Call this after queueing output. */
void channel_flush_soon(struct channel *channel);

/** Queue a frame of the native protocol, with a copy of its body. */
void channel_send_frame(struct channel *channel, const struct rdzv_wire_reply *reply);

/** Check that a reply of @p size bytes fits the memory quota. */
enum rdzv_status channel_admit(const struct channel *channel, size_t size);

/** Check that a request of @p size bytes fits the memory quota, and wait for that many. */
enum rdzv_status channel_expect(struct channel *channel, size_t size);

/** channel_expect(), or else channel_reject(). Returns 0, for run_one() to return. */
size_t channel_wait_for(struct channel *channel, size_t size);

/** Drop the peer, for the reason in the thread's error detail. Returns 0, for run_one(). */
size_t channel_reject(struct channel *channel);

/** Implements link_ops.close. */
void channel_close(struct link *link);
