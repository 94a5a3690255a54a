/* SPDX-License-Identifier: MIT */
/* The launch's daemon, shared or embedded, the relay to it, and the job that the user named. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <rdzv/server.h>

#include "client/admin.h"
#include "common/endpoint.h"
#include "common/wire.h"
#include "tools/rdzv-run/options.h"
#include "tools/rdzv-run/relay.h"

enum {
    LAUNCH_ID_SIZE = 17
};

struct daemon {
    char endpoint[RDZV_ENDPOINT_TEXT_MAX];
    const char *job; /* NULL if none was named. */
    bool is_served;  /* It runs in one of the job's launchers, and ends with that one. */
    char launch_id[LAUNCH_ID_SIZE]; /* Random, in hexadecimal. All nodes adopt node 0's. */
    struct rdzv_server *server;     /* NULL unless the daemon runs in this process. */
    uint64_t wait_ms;               /* How long the daemon may take to start. */
    char user_key[PATH_MAX];        /* The key that we use for want of a token; else empty. */
    char job_in_token[RDZV_NAME_MAX + 1];
    struct relay relay;
};

/** Start an embedded daemon and a relay, as needed. Call daemon_close() whatever the result. */
enum rdzv_status daemon_open(struct daemon *daemon, const struct options *options);

/** Start the relay, if one is needed and none runs. */
enum rdzv_status daemon_ensure_relay(struct daemon *daemon, const struct options *options);

/** Like daemon_connect(), but leaves the client unconnected. */
static inline enum rdzv_status daemon_new_client(const struct daemon *daemon, const char *job,
                                                 int64_t timeout_ms, struct rdzv_client **out)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    options.endpoint = daemon->endpoint;
    options.relay = daemon->relay.address;
    options.job = job;
    options.timeout_ms = timeout_ms;
    return job ? rdzv_client_new(&options, out) : rdzv_admin_new(&options, out);
}

/**
 * Make a client and connect it, through the relay if one runs.
 * @param job        NULL makes an admin client.
 * @param timeout_ms The client's default for requests.
 * @param may_wait   If the daemon is unreachable, say so and wait for it, instead of failing.
 * @param out        Release it with rdzv_client_free(), whatever the result.
 */
enum rdzv_status daemon_connect(const struct daemon *daemon, const char *job, int64_t timeout_ms,
                                bool may_wait, struct rdzv_client **out);

/**
 * Send one admin request. With RDZV_DEFAULT_TIMEOUT it waits for a daemon that has yet to start.
 * @param answer May be NULL. Receives NULL on failure; release it with json_decref().
 */
enum rdzv_status daemon_request(const struct daemon *daemon,
                                const struct rdzv_wire_request *request, int64_t timeout_ms,
                                json_t **answer);

/** The report of `job show`, or NULL if there is no answer. Release it with json_decref(). */
json_t *daemon_show_job(const struct daemon *daemon, const char *job, int64_t timeout_ms);

/** Stop the relay and the embedded daemon, if there are any. */
void daemon_close(struct daemon *daemon);
