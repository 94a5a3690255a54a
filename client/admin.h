/* SPDX-License-Identifier: MIT */
/*
 * What our own tools need of the client beyond the public API. It is not installed. What Python's
 * launchers need too is in RDZV_PRIVATE_2.
 */
#pragma once

#include "common/wire.h"

/** Like rdzv_client_new(), for a client that enters no job and may only call rdzv_admin_call(). */
RDZV_API enum rdzv_status rdzv_admin_new(const struct rdzv_client_options *options,
                                         struct rdzv_client **out);

/**
 * A new client with the settings of @p model, for when the daemon has forgotten that one. It reads
 * no variables, so any thread may call. If the model ever entered its job, this one requires it.
 */
RDZV_API enum rdzv_status rdzv_client_new_like(struct rdzv_client *model, struct rdzv_client **out);

/** Make a client that has yet to connect get RDZV_ERR_NOT_FOUND, in place of creating its job. */
RDZV_API void rdzv_client_require_job(struct rdzv_client *client);

/** Like rdzv_client_cancel(), but calls do not wait for the daemon to confirm. Not for handlers. */
void rdzv_client_interrupt(struct rdzv_client *client);

/**
 * Keep @p launch on record at the daemon, for as long as the call waits. It has no deadline.
 * @return RDZV_ERR_ABORTED, with the daemon's words, once the job is aborted or destroyed.
 */
enum rdzv_status rdzv_client_hold_launch(struct rdzv_client *client,
                                         const struct rdzv_launch *launch);

/**
 * Like rdzv_client_connect(), but give up once each of the endpoint's addresses has been tried. An
 * address that accepts and then hangs up is tried a few times more, and a list for as long as a
 * takeover takes. Works on any client.
 */
enum rdzv_status rdzv_client_connect_once(struct rdzv_client *client);

/** Like rdzv_client_connect(), with a timeout as in the public functions. Works on any client. */
RDZV_API enum rdzv_status rdzv_client_connect_within(struct rdzv_client *client,
                                                     int64_t timeout_ms);

/** Which of its endpoint's addresses @p client reached last, without a relay. It is borrowed. */
const struct rdzv_address *rdzv_client_daemon(struct rdzv_client *client);

/** The daemon's max-message, once @p client has connected. */
uint64_t rdzv_client_max_message(struct rdzv_client *client);

/**
 * Send an admin request, from RDZV_OP_STATUS to RDZV_OP_JOB_OUTCOME. Its ID and ack are filled in.
 * @param json If not NULL, receives the answer's body. Release it with rdzv_value_free().
 */
RDZV_API enum rdzv_status rdzv_admin_call(struct rdzv_client *client,
                                          const struct rdzv_wire_request *request,
                                          struct rdzv_value *json);

/** How long a client that has connected waits for a daemon that has stopped answering. */
struct rdzv_outage_limit {
    uint64_t ms;           /* Time for which this process is stopped does not count. */
    bool refusal_is_final; /* Give up promptly if nothing listens at the endpoint. */
    /* Runs with the client's lock held, like an rdzv_failure_fn. NULL means no limit. */
    void (*on_exceeded)(void *context, bool was_refused);
    void *context;
};

/**
 * Once an outage exceeds @p limit, cancel the client and run the callback. An outage counts from
 * the daemon's last answer, or from when the client last had no limit if that is later.
 */
RDZV_API void rdzv_client_limit_outage(struct rdzv_client *client, struct rdzv_outage_limit limit);

/** rdzv_group_abort() for a consequence of the job's failure. The daemon keeps that failure. */
void rdzv_group_abort_in_consequence(struct rdzv_group *group, const char *reason);
