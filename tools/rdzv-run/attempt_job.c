/* SPDX-License-Identifier: MIT */
/* Creates and destroys an attempt's job. */
#include "tools/rdzv-run/attempt_job.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/error.h"
#include "tools/rdzv-run/report.h"

/* Once ranks have run, an absent daemon must not hold up our exit. */
enum {
    DESTROY_TIMEOUT_MS = 5000
};

struct venue venue_plan(const struct job *job, const struct options *options,
                        const struct route *route, int restarts)
{
    struct venue venue = {
        .job = job,
        .restarts = restarts,
        .is_fresh = options->torch || (!job->name && (options->endpoint || options->max_restarts)),
        .since_ms = rdzv_now_ms(),
    };

    snprintf(venue.tag, sizeof(venue.tag), "%s-%d", job->launch_id, restarts);
    snprintf(venue.torch_host, sizeof(venue.torch_host), "%s", route->host);
    if (!venue.is_fresh)
        snprintf(venue.name, sizeof(venue.name), "%s", job->name ? job->name : "default");
    else if (job->name)
        snprintf(venue.name, sizeof(venue.name), "run-%s.%.*s", venue.tag, TORCH_JOB_NAME_MAX,
                 job->name);
    else
        snprintf(venue.name, sizeof(venue.name), "run-%s", venue.tag);
    return venue;
}

static bool is_loopback(const char *host)
{
    return rdzv_starts_with(rdzv_str(host), rdzv_str("127.")) || strcmp(host, "::1") == 0;
}

/* A launcher on the daemon's host reaches the daemon from the daemon's address, or on loopback. */
static bool has_launcher_at(const struct rdzv_sockaddr *daemon, const json_t *sources)
{
    struct rdzv_address wanted;

    rdzv_address_from_sockaddr(daemon, &wanted);
    *strchrnul(wanted.host, '%') = '\0';
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const char *source = json_string_value(json_array_get(sources, i));

        if (source && (strcmp(source, wanted.host) == 0 || is_loopback(source)))
            return true;
    }
    return false;
}

/*
 * On the daemon's host a port admits the job's owner, and over TCP the daemon cannot tell who that
 * is. Unless a launcher runs there we name none, as our user ID may be somebody else's on that
 * host.
 */
static bool must_name_owner(const struct job *job, const json_t *sources)
{
    struct rdzv_address daemon;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;

    if (geteuid() == 0 || job->server || rdzv_address_parse(job->endpoint, &daemon) != RDZV_OK ||
        daemon.is_unix || rdzv_address_resolve(&daemon, resolved, &count) != RDZV_OK)
        return false;
    for (size_t i = 0; i < count; i++) {
        if (has_launcher_at(&resolved[i], sources))
            return true;
    }
    return false;
}

static uint32_t encode_torch_wishes(struct rdzv_buffer *out, const struct job *job,
                                    const json_t *sources)
{
    char wish[RDZV_ADDRESS_TEXT_MAX];
    size_t count = json_array_size(sources);

    rdzv_item_encode(out, rdzv_str("torch=yes"));
    for (size_t i = 0; i < count; i++) {
        const char *source = json_string_value(json_array_get(sources, i));

        snprintf(wish, sizeof(wish), "allow=%s", source ? source : "");
        rdzv_item_encode(out, rdzv_str(wish));
    }
    if (!must_name_owner(job, sources))
        return (uint32_t)count + 1;
    snprintf(wish, sizeof(wish), "owner=%u", geteuid());
    rdzv_item_encode(out, rdzv_str(wish));
    return (uint32_t)count + 2;
}

static enum rdzv_status read_port(struct venue *venue, json_t *answer)
{
    const char *host, *port;

    if (json_unpack(answer, "{s{ss ss}}", "env", "MASTER_ADDR", &host, "MASTER_PORT", &port) != 0)
        return rdzv_fail(RDZV_ERR_PROTOCOL, "the daemon named no PyTorch port");
    if (!venue->torch_host[0])
        snprintf(venue->torch_host, sizeof(venue->torch_host), "%s", host);
    venue->torch_port = (int)strtol(port, NULL, 10);
    return RDZV_OK;
}

/* Ranks may compute for longer than the ttl with no client of their own. */
static enum rdzv_status stay_connected(struct venue *venue)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    options.endpoint = venue->job->endpoint;
    options.job = venue->name;

    enum rdzv_status status = rdzv_client_new(&options, &venue->presence);
    return status == RDZV_OK ? rdzv_client_connect(venue->presence) : status;
}

enum rdzv_status venue_open(struct venue *venue, bool torch, const json_t *sources)
{
    struct rdzv_wire_request request = {.op = RDZV_OP_JOB_CREATE, .key = rdzv_str(venue->name)};
    struct rdzv_buffer wishes = {0};
    json_t *answer = NULL;

    if (!venue->is_fresh)
        return RDZV_OK;
    /* If we are killed, nobody destroys the job, unless the daemon dies with us. */
    rdzv_item_encode(&wishes, rdzv_str(venue->job->server ? "ttl=never" : "ttl=24h"));
    request.items.count = 1 + (torch ? encode_torch_wishes(&wishes, venue->job, sources) : 0);
    request.items.encoded = rdzv_mem(wishes.data, wishes.size);

    enum rdzv_status status = wishes.failed
                                  ? rdzv_fail_nomem("the job's options")
                                  : job_ask(venue->job, &request, RDZV_DEFAULT_TIMEOUT, &answer);
    if (status == RDZV_OK && torch)
        status = read_port(venue, answer);
    json_decref(answer);
    rdzv_buffer_free(&wishes);
    /* Waiting for the daemon a second time, to destroy nothing, would only delay the message. */
    venue->is_fresh = status == RDZV_OK;
    if (status == RDZV_ERR_DENIED && torch && venue->job->name)
        return rdzv_fail(
            status,
            "--torch creates a job for each attempt: %s. With a job's token, leave "
            "--torch out, and give that job a port with `store-cli job create --torch --allow`",
            rdzv_errmsg());
    if (status == RDZV_OK && !venue->job->server)
        status = stay_connected(venue);
    return status == RDZV_OK ? status : rdzv_fail(status, "create a job: %s", rdzv_errmsg());
}

void venue_close(const struct venue *venue)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_JOB_DESTROY,
                                              .key = rdzv_str(venue->name)};
    enum rdzv_status status = RDZV_OK;

    rdzv_client_free(venue->presence);
    if (venue->is_fresh)
        status = job_ask(venue->job, &request, DESTROY_TIMEOUT_MS, NULL);
    if (status != RDZV_OK && status != RDZV_ERR_NOT_FOUND)
        report("job %s stays on the daemon until its ttl ends: %s", venue->name, rdzv_errmsg());
}
