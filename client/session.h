/* SPDX-License-Identifier: MIT */
/*
 * Keeps the client's session connected. Everything here needs the client's lock. While another
 * thread polls, only rdzv_session_send() and rdzv_session_heartbeat_ms() may be called.
 */
#pragma once

#include "client/state.h"

enum {
    RDZV_SESSION_FDS = 2 + RDZV_ENDPOINT_ADDRESSES_MAX /* The link, and every candidate. */
};

void rdzv_session_interest(const struct rdzv_client *client, struct pollfd fds[RDZV_SESSION_FDS]);

/** Read what poll() has reported, and act on it. */
void rdzv_session_receive(struct rdzv_client *client, const struct pollfd fds[RDZV_SESSION_FDS],
                          uint64_t now);

/** Write what fits. Returns true if there is a link, and nothing is left to send. */
bool rdzv_session_send(struct rdzv_client *client, uint64_t now);

/** Connect, send heartbeats and notice silence. Returns when to do that next. */
uint64_t rdzv_session_run_timers(struct rdzv_client *client, uint64_t now);

/** Send BYE, if that can be done without waiting, and release everything. */
void rdzv_session_close(struct rdzv_client *client);

/** The time between heartbeats on an idle link. */
uint64_t rdzv_session_heartbeat_ms(const struct rdzv_session *session);
