/* SPDX-License-Identifier: MIT */
/* Creates and destroys an attempt's job. */
#include "tools/rdzv-run/attempt_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "common/peer.h"
#include "tools/rdzv-run/report.h"

/* An absent daemon must hold up neither the ranks' start nor our exit. */
enum {
    FIRST_USE_TIMEOUT_MS = 1000,
    DESTROY_TIMEOUT_MS = 5000,
};

struct attempt_job attempt_job_plan(struct daemon *daemon, const struct options *options,
                                    const struct route *route, int number, int restarts)
{
    struct attempt_job job = {
        .daemon = daemon,
        .number = number,
        .restarts = restarts,
        .is_temporary =
            options->fresh_job || (!daemon->job && (options->endpoint || options->max_restarts)),
        .since_ms = rdzv_now_ms(),
    };

    snprintf(job.tag, sizeof(job.tag), "%s-%d", daemon->launch_id, number);
    snprintf(job.master.host, sizeof(job.master.host), "%s", route->host);
    if (job.is_temporary)
        snprintf(job.name, sizeof(job.name), "run-%s", job.tag);
    else
        snprintf(job.name, sizeof(job.name), "%s", daemon->job ? daemon->job : "default");
    return job;
}

/* A launcher on the daemon's host reaches the daemon from the daemon's address, or on loopback. */
static bool has_launcher_at(const struct rdzv_sockaddr *address, const json_t *sources)
{
    struct rdzv_address wanted;

    rdzv_address_from_sockaddr(address, &wanted);
    *strchrnul(wanted.host, '%') = '\0';
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const char *source = json_string_value(json_array_get(sources, i));

        if (source && (strcmp(source, wanted.host) == 0 || rdzv_is_loopback_number(source)))
            return true;
    }
    return false;
}

/*
 * On the daemon's host a PyTorch port admits only the job's owner, and a daemon that we reach over
 * TCP cannot tell who we are. So we name our user as the owner, but only if a launcher runs on that
 * host: otherwise our user ID may belong to somebody else there.
 */
static bool must_name_owner(const struct attempt_job *job, const json_t *sources)
{
    const struct daemon *daemon = job->daemon;
    struct rdzv_endpoint endpoint;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;

    if (geteuid() == 0 || daemon->server ||
        rdzv_endpoint_parse(daemon->endpoint, &endpoint) != RDZV_OK ||
        rdzv_endpoint_is_unix(&endpoint) ||
        rdzv_address_resolve(&job->master, resolved, &count) != RDZV_OK)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (has_launcher_at(&resolved[i], sources))
            return true;
    }
    return false;
}

static uint32_t encode_torch_options(struct rdzv_buffer *out, const json_t *sources,
                                     bool names_owner)
{
    char option[RDZV_ADDRESS_TEXT_MAX];
    size_t count = json_array_size(sources);

    rdzv_item_encode(out, rdzv_str("torch=yes"));
    for (size_t i = 0; i < count; i++) {
        const char *source = json_string_value(json_array_get(sources, i));

        snprintf(option, sizeof(option), "allow=%s", source ? source : "");
        rdzv_item_encode(out, rdzv_str(option));
    }
    if (!names_owner)
        return (uint32_t)count + 1;
    snprintf(option, sizeof(option), "owner=%u", geteuid());
    rdzv_item_encode(out, rdzv_str(option));
    return (uint32_t)count + 2;
}

static enum rdzv_status read_answer(struct attempt_job *job, bool has_port, json_t *answer)
{
    const char *name, *host, *port;

    if (json_unpack(answer, "{s{ss}}", "env", "RDZV_JOB", &name) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon named no job");
    snprintf(job->name, sizeof(job->name), "%s", name);
    if (!has_port)
        return RDZV_OK;
    if (json_unpack(answer, "{s{ss ss}}", "env", "MASTER_ADDR", &host, "MASTER_PORT", &port) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon named no PyTorch port");
    if (!job->master.host[0])
        snprintf(job->master.host, sizeof(job->master.host), "%s", host);
    job->master.port = (uint16_t)strtol(port, NULL, 10);
    return RDZV_OK;
}

/* Creates the next child of @p parent, or if that is NULL a job of the planned name. */
static enum rdzv_status create(struct attempt_job *job, const char *parent, bool has_port,
                               const json_t *sources)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_CREATE,
                                        .key = rdzv_str(parent ? parent : job->name)};
    struct rdzv_buffer options = {0};
    json_t *answer = NULL;

    /* If we are killed, only the ttl ends the job. An embedded daemon dies with us anyway. */
    rdzv_item_encode(&options, rdzv_str(job->daemon->server ? "ttl=never" : "ttl=24h"));
    request.items.count = 1;
    if (parent) {
        rdzv_item_encode(&options, rdzv_str("child=yes"));
        request.items.count++;
    }
    /* A child has its parent's owner. */
    if (has_port)
        request.items.count +=
            encode_torch_options(&options, sources, !parent && must_name_owner(job, sources));
    request.items.encoded = rdzv_mem(options.data, options.size);

    enum rdzv_status status =
        options.failed ? rdzv_fail_nomem("the job's options")
                       : daemon_request(job->daemon, &request, RDZV_DEFAULT_TIMEOUT, &answer);
    if (status == RDZV_OK)
        status = read_answer(job, has_port, answer);
    json_decref(answer);
    rdzv_buffer_free(&options);
    return status;
}

/* A daemon without a key creates a job on first use. */
static bool create_by_using(const struct daemon *daemon, int64_t timeout_ms)
{
    struct rdzv_client *client;
    enum rdzv_status status = daemon_connect(daemon, daemon->job, timeout_ms, false, &client);

    rdzv_client_free(client);
    return status == RDZV_OK;
}

/*
 * The named job may be unable to have children: it may be absent, somebody else's, or itself a
 * child, as when a rank starts us. With more than a job's token, we can do without it.
 */
static enum rdzv_status create_under_named_job(struct attempt_job *job,
                                               const struct options *options, const json_t *sources)
{
    bool has_port = options->torch_port == PORT_ON_DAEMON;
    const char *parent = job->daemon->job;
    enum rdzv_status status = create(job, parent, has_port, sources);

    if ((status != RDZV_ERR_NOT_FOUND && status != RDZV_ERR_DENIED) ||
        options_job_in_token(options, (char[RDZV_NAME_MAX + 1]){0}))
        return status;
    if (status == RDZV_ERR_DENIED || !create_by_using(job->daemon, RDZV_DEFAULT_TIMEOUT))
        parent = NULL;
    return create(job, parent, has_port, sources);
}

enum rdzv_status attempt_job_create(struct attempt_job *job, const struct options *options,
                                    const json_t *sources)
{
    /* The outcome needs a job to be reported to, but ranks may start without the daemon. */
    if (!job->is_temporary && !job->daemon->server && !options_have_peers(options))
        create_by_using(job->daemon, FIRST_USE_TIMEOUT_MS);
    if (!job->is_temporary)
        return RDZV_OK;

    enum rdzv_status status =
        job->daemon->job ? create_under_named_job(job, options, sources)
                         : create(job, NULL, options->torch_port == PORT_ON_DAEMON, sources);
    job->exists = status == RDZV_OK;
    return status == RDZV_OK ? status : rdzv_fail(status, "create a job: %s", rdzv_errmsg());
}

void attempt_job_destroy(const struct attempt_job *job)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_JOB_DESTROY,
                                              .key = rdzv_str(job->name)};
    enum rdzv_status status = RDZV_OK;

    if (job->is_temporary && job->exists)
        status = daemon_request(job->daemon, &request, DESTROY_TIMEOUT_MS, NULL);
    /* The token that created the job is denied once its own job has ended, with its children. */
    if (status != RDZV_OK && status != RDZV_ERR_NOT_FOUND && status != RDZV_ERR_DENIED)
        report("job %s stays on the daemon until its ttl ends: %s", job->name, rdzv_errmsg());
}
