/* SPDX-License-Identifier: MIT */
/* Requests about the daemon and its jobs, for our own tools. Neither installed nor exported. */
#pragma once

#include "common/wire.h"

/** Like rdzv_client_new(), for a client that enters no job and may only call rdzv_admin_call(). */
enum rdzv_status rdzv_admin_new(const struct rdzv_client_options *options,
                                struct rdzv_client **out);

/**
 * Like rdzv_client_connect(), but give up once each of the endpoint's addresses has been tried.
 * One that accepts and then hangs up is tried a few times more. Works on any client.
 */
enum rdzv_status rdzv_client_connect_once(struct rdzv_client *client);

/** Like rdzv_client_connect(), with a timeout as in the public functions. Works on any client. */
enum rdzv_status rdzv_client_connect_within(struct rdzv_client *client, int64_t timeout_ms);

/** The daemon's max-message, once @p client has connected. */
uint64_t rdzv_client_max_message(struct rdzv_client *client);

/** Whether the client has no connection, and nothing listened when it last tried. Any client. */
bool rdzv_client_was_refused(struct rdzv_client *client);

/**
 * Send one of RDZV_OP_STATUS to RDZV_OP_JOB_DESTROY. The request's ID and ack are filled in.
 * @param json Receives the answer's body. Release it with rdzv_value_free().
 */
enum rdzv_status rdzv_admin_call(struct rdzv_client *client,
                                 const struct rdzv_wire_request *request, struct rdzv_value *json);
