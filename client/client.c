/* SPDX-License-Identifier: MIT */
/* Creates, connects, cancels and frees a client, and reads its state for other components. */
#include <stdlib.h>

#include "client/admin.h"
#include "client/environment.h"
#include "client/loop.h"
#include "client/session.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/path.h"

const char *rdzv_version(void)
{
    return PACKAGE_VERSION;
}

static void release(struct rdzv_client *client)
{
    rdzv_tls_context_free(client->session.security.context);
    explicit_bzero(&client->config.token, sizeof(client->config.token));
    free(client);
}

/* Starts a client that has its configuration, or else releases it. */
static enum rdzv_status start(struct rdzv_client *client, struct rdzv_client **out)
{
    struct rdzv_session *session = &client->session;
    enum rdzv_status status = RDZV_OK;

    rdzv_connector_init(&session->direct, &client->config.daemons);
    rdzv_connector_init(&session->relay, &(struct rdzv_endpoint){1, {client->config.relay}});
    session->uses_relay = client->config.relay.is_unix;
    session->peer_timeout_ms = RDZV_NEVER;
    if (session->uses_relay)
        status = rdzv_relay_digest(client->config.endpoint, &client->config.token,
                                   session->relay_digest);
    if (status == RDZV_OK && !rdzv_random_bytes(session->client_id, sizeof(session->client_id)))
        status = rdzv_fail_errno("draw the client's random ID");
    if (status == RDZV_OK)
        status = rdzv_security_init(&session->security, &client->config.token);
    if (status == RDZV_OK)
        status = rdzv_client_start(client);
    if (status == RDZV_OK)
        *out = client;
    else
        release(client);
    return status;
}

static enum rdzv_status new_client(const struct rdzv_client_options *options, bool enters_job,
                                   struct rdzv_client **out)
{
    *out = NULL;
    if (!rdzv_reserve_standard_descriptors())
        return rdzv_fail_errno("open /dev/null in place of a closed standard stream");

    struct rdzv_client *client = calloc(1, sizeof(*client));
    if (!client)
        return rdzv_fail_nomem("a client");

    enum rdzv_status status = rdzv_configure_client(options, enters_job, &client->config);
    if (status == RDZV_OK)
        return start(client, out);
    release(client);
    return status;
}

enum rdzv_status rdzv_client_new(const struct rdzv_client_options *options,
                                 struct rdzv_client **out)
{
    return out ? new_client(options, true, out) : rdzv_fail_null("out");
}

enum rdzv_status rdzv_admin_new(const struct rdzv_client_options *options, struct rdzv_client **out)
{
    return new_client(options, false, out);
}

enum rdzv_status rdzv_client_new_like(struct rdzv_client *model, struct rdzv_client **out)
{
    struct rdzv_client *client = calloc(1, sizeof(*client));

    *out = NULL;
    if (!client)
        return rdzv_fail_nomem("a client");
    pthread_mutex_lock(&model->lock);
    client->config = model->config;
    client->config.requires_job |= model->session.was_welcomed;
    pthread_mutex_unlock(&model->lock);
    return start(client, out);
}

void rdzv_client_require_job(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    client->config.requires_job = true;
    pthread_mutex_unlock(&client->lock);
}

void rdzv_client_free(struct rdzv_client *client)
{
    /* A forked child leaks the client, which another thread may have left half updated. */
    if (!client || rdzv_client_is_inherited(client))
        return;

    rdzv_client_stop(client);
    for (struct rdzv_group *group = LIST_FIRST(&client->groups), *next; group; group = next) {
        next = LIST_NEXT(group, entry);
        free(group);
    }
    release(client);
}

enum rdzv_status rdzv_client_connect_within(struct rdzv_client *client, int64_t timeout_ms)
{
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_HELLO, .timeout_ms = timeout_ms};

    return rdzv_client_call(client, &rpc);
}

enum rdzv_status rdzv_client_connect(struct rdzv_client *client)
{
    return rdzv_client_connect_within(client, RDZV_DEFAULT_TIMEOUT);
}

enum rdzv_status rdzv_client_connect_once(struct rdzv_client *client)
{
    struct rdzv_rpc rpc = {.request.op = RDZV_OP_HELLO, .single_pass = true};

    return rdzv_client_call(client, &rpc);
}

uint64_t rdzv_client_max_message(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    uint64_t size = client->session.max_message;
    pthread_mutex_unlock(&client->lock);
    return size;
}

void rdzv_client_limit_outage(struct rdzv_client *client, struct rdzv_outage_limit limit)
{
    pthread_mutex_lock(&client->lock);
    if (!client->session.outage_limit.on_exceeded)
        client->session.reachable_at = client->session.unrefused_at = rdzv_client_now(client);
    client->session.outage_limit = limit;
    pthread_mutex_unlock(&client->lock);
}

enum rdzv_status rdzv_admin_call(struct rdzv_client *client,
                                 const struct rdzv_wire_request *request, struct rdzv_value *json)
{
    struct rdzv_rpc rpc = {.request = *request, .body = json};

    return rdzv_client_call(client, &rpc);
}

enum rdzv_status rdzv_client_hold_launch(struct rdzv_client *client,
                                         const struct rdzv_launch *launch)
{
    struct rdzv_rpc rpc = {.request = {.op = RDZV_OP_LAUNCH, .launch = *launch},
                           .timeout_ms = RDZV_FOREVER};
    enum rdzv_status status = rdzv_client_call(client, &rpc);

    return status == RDZV_ERR_ABORTED ? rdzv_set_failure(&rpc.failure) : status;
}

void rdzv_client_cancel(struct rdzv_client *client)
{
    if (!client)
        return;
    atomic_store(&client->cancelled, true);
    rdzv_client_wake(client);
}

void rdzv_client_interrupt(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    rdzv_client_cancel(client);
    rdzv_pending_give_up(client, RDZV_ERR_CANCELLED);
    pthread_mutex_unlock(&client->lock);
}

void rdzv_client_clear_cancel(struct rdzv_client *client)
{
    if (client)
        atomic_store(&client->cancelled, false);
}

bool rdzv_client_is_cancelled(const struct rdzv_client *client)
{
    return atomic_load_explicit(&client->cancelled, memory_order_relaxed);
}

void rdzv_client_report_progress(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    client->session.heartbeat_due = true;
    pthread_mutex_unlock(&client->lock);
    rdzv_client_wake(client);
}

void rdzv_client_source(struct rdzv_client *client, struct rdzv_sockaddr *out)
{
    pthread_mutex_lock(&client->lock);
    *out = client->session.source;
    pthread_mutex_unlock(&client->lock);
}

const struct rdzv_address *rdzv_client_daemon(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    size_t index = client->session.direct.preferred;
    pthread_mutex_unlock(&client->lock);
    return &client->config.daemons.addresses[index];
}

const char *rdzv_client_endpoint(const struct rdzv_client *client)
{
    return client->config.endpoint;
}

const char *rdzv_client_job(const struct rdzv_client *client)
{
    return client->config.job;
}

uint64_t rdzv_client_heartbeat_ms(struct rdzv_client *client)
{
    pthread_mutex_lock(&client->lock);
    uint64_t interval = rdzv_session_heartbeat_ms(&client->session);
    pthread_mutex_unlock(&client->lock);
    return interval;
}

uint64_t rdzv_client_now(struct rdzv_client *client)
{
    return rdzv_run_clock_read(&client->clock);
}

uint64_t rdzv_client_timeout(const struct rdzv_client *client, int64_t timeout_ms)
{
    if (timeout_ms == RDZV_FOREVER)
        return RDZV_NEVER;
    return timeout_ms == RDZV_DEFAULT_TIMEOUT ? client->config.timeout_ms
                                              : (uint64_t)MAX(timeout_ms, 0);
}
