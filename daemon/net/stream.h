/* SPDX-License-Identifier: MIT */
/*
 * The transport of a relay's clients. Each has a stream of bytes on the relay's connection, as SSH
 * has channels, and is otherwise served like a client with a socket of its own.
 */
#pragma once

#include "daemon/net/connection.h"

/** The streams of one relay. */
struct mux {
    struct connection *carrier; /* The relay's own connection. */
    struct table streams;       /* By ID. */
    uint64_t heard_ms;          /* When the relay's last request ran. */
    struct blob *shared;        /* The reply of which the relay holds a copy; or NULL. */
    struct timer shared_timer;
    bool is_finished;
};

/** @p mux must be zeroed. */
void streams_init(struct mux *mux, struct connection *carrier);

/** Close all the streams, once the carrier's channel has finished. */
void streams_finish(struct mux *mux, bool by_peer);

/** Run one of the STREAM requests. A failure means that the relay must be dropped. */
enum rdzv_status streams_run(struct mux *mux, const struct rdzv_wire_request *request);
