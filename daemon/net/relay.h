/* SPDX-License-Identifier: MIT */
/* The daemon's end of an rdzv-relay: its streams, and its messages to the job's other relays. */
#pragma once

#include "daemon/net/connection.h"

struct relay;

/** Returns NULL if out of memory. */
struct relay *relay_new(struct connection *connection);

/** Close its streams too. The connection's channel must have finished. Accepts NULL. */
void relay_free(struct relay *relay, bool by_peer);

/** Run a STREAM or RELAY request. A failure means that the relay must be dropped. */
enum rdzv_status relay_run(struct relay *relay, const struct rdzv_wire_request *request);
