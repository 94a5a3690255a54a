/* SPDX-License-Identifier: MIT */
/*
 * Schedules a peer's channel on the loop. The peer's bytes travel over a transport: a socket of its
 * own (socket.c), or a stream on a relay's socket (stream.c).
 */
#pragma once

#include "daemon/net/loop.h"
#include "daemon/proto/channel.h"

enum {
    CONNECTION_PEER_MAX = 56
};

struct connection;

struct transport {
    /** Read once, for connection_feed(). If it returns false, the connection may be freed. */
    bool (*receive)(struct connection *connection);
    /** Send up to @p most bytes of the output. Returns how many, or -1 with errno. */
    ssize_t (*transmit)(struct connection *connection, size_t most);
    /** Make is_reading and is_blocked so, if there is memory for that. */
    bool (*watch)(struct connection *connection, bool is_reading, bool is_blocked);
    /** Whether input that was sent by @p due_ms may be waiting in the transport. */
    bool (*has_input)(const struct connection *connection, uint64_t due_ms);
    void (*name_peer)(const struct connection *connection, char out[CONNECTION_PEER_MAX]);
    /** Free the connection, whose channel has finished. */
    void (*release)(struct connection *connection, bool by_peer);
    /** As in struct channel_owner. NULL if the peer cannot be a relay. */
    void (*run_for_relay)(struct connection *connection, const struct rdzv_wire_request *request);
};

struct connection {
    struct channel channel;
    const struct transport *transport;
    struct loop *loop;
    bool is_reading;
    bool is_blocked;            /* It has output to send, and the peer has no room for it. */
    bool has_buffered_requests; /* The channel holds requests that can run without another read. */
    bool skips_a_turn;          /* Its last step was a long one. */
    uint64_t relayed_flow;      /* Of a relay or its stream: the flow of the job that it serves. */
    struct fair_queue_entry in_to_run, in_to_flush;
    struct sync_wait sync_wait;
};

static inline struct connection *connection_of(struct channel *channel)
{
    return container_of(channel, struct connection, channel);
}

/** Run the next queued connection's requests, and read the clock. False if none is queued. */
bool connections_run_one(struct loop *loop);

/** Write the next queued connection's output, and close it if due. False if none is queued. */
bool connections_flush_one(struct loop *loop);

/** After a commit: queue for writing the connections whose batch the journal has now stored. */
void connections_release(struct loop *loop);

/** Whether the peer may have sent input by @p due_ms that the daemon has not read yet. */
bool connection_is_unread(const struct connection *connection, uint64_t due_ms);

/* The rest is for the transports to call. */

/** @p connection must be zeroed. */
void connection_init(struct connection *connection, struct loop *loop,
                     const struct protocol *protocol, const struct transport *transport);

/** The fair queues' flow for this connection. */
uint64_t connection_flow(const struct connection *connection);

/** Backpressure: whether the connection should get no more input for now. */
bool connection_must_pause(const struct connection *connection);

void connection_run_soon(struct connection *connection);
void connection_flush_soon(struct connection *connection);

/** Write what may be sent, and close the connection if that is due. It may be freed. */
void connection_flush(struct connection *connection);

/** Run the requests in @p bytes, or buffer them. */
void connection_feed(struct connection *connection, const uint8_t *bytes, size_t size);

/** The peer has closed its end. The connection may be freed. */
void connection_end_input(struct connection *connection);

/** @param by_peer The peer has probably died. */
void connection_close(struct connection *connection, bool by_peer);

/** Close after a failure that errno describes. */
void connection_close_on_error(struct connection *connection);
