/* SPDX-License-Identifier: MIT */
/* Finds or starts the daemon, and connects to it. */
#include "tools/rdzv-run/daemon.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/path.h"
#include "common/user_key.h"
#include "tools/diagnose/admin_call.h"
#include "tools/rdzv-run/embedded.h"
#include "tools/rdzv-run/report.h"

enum {
    QUIET_WAIT_MS = 3000
};

enum rdzv_status daemon_connect(const struct daemon *daemon, const char *job, int64_t timeout_ms,
                                bool may_wait, struct rdzv_client **out)
{
    enum rdzv_status status = daemon_new_client(daemon, job, timeout_ms, out);

    if (status == RDZV_OK)
        status = rdzv_client_connect_once(*out);
    if (status != RDZV_ERR_UNREACHABLE || !may_wait)
        return status;
    /* Launchers that start together may be a moment ahead of the one that serves. */
    if (daemon->is_served)
        status =
            rdzv_client_connect_within(*out, (int64_t)MIN(daemon->wait_ms / 2 + 1, QUIET_WAIT_MS));
    if (status != RDZV_ERR_UNREACHABLE)
        return status;
    report("waiting for the daemon: %s", rdzv_errmsg());
    /* A timeout of 0 would select the default. */
    return rdzv_client_connect_within(*out, (int64_t)MAX(daemon->wait_ms, 1));
}

/*
 * An attempt makes a few requests, perhaps days apart, and each has a session of its own. A kept
 * session would end for good if this process were suspended past the peer timeout, or the daemon
 * came back empty, and the request that destroys the job must work after either.
 */
enum rdzv_status daemon_request(const struct daemon *daemon,
                                const struct rdzv_wire_request *request, int64_t timeout_ms,
                                json_t **answer)
{
    struct rdzv_client *client;
    json_t *parsed = NULL;
    enum rdzv_status status =
        daemon_connect(daemon, NULL, timeout_ms, timeout_ms == RDZV_DEFAULT_TIMEOUT, &client);

    if (status == RDZV_OK)
        status = admin_call_json(client, request, &parsed);
    if (answer)
        *answer = parsed;
    else
        json_decref(parsed);
    rdzv_client_free(client);
    return status;
}

json_t *daemon_show_job(const struct daemon *daemon, const char *job, int64_t timeout_ms)
{
    const struct rdzv_wire_request request = {.op = RDZV_OP_JOB_SHOW, .key = rdzv_str(job)};
    json_t *answer;

    daemon_request(daemon, &request, timeout_ms, &answer);
    return answer;
}

/* Ranks may change their working folder. A missing file is reported by the client that needs it. */
static enum rdzv_status make_token_file_absolute(void)
{
    const char *path = rdzv_getenv("RDZV_TOKEN_FILE");
    char absolute[PATH_MAX];

    if (path && path[0] != '/' && realpath(path, absolute) &&
        setenv("RDZV_TOKEN_FILE", absolute, 1) != 0)
        return rdzv_fail_errno("set RDZV_TOKEN_FILE");
    return RDZV_OK;
}

/* The endpoint is made absolute for the same reason. */
static void set_endpoint(struct daemon *daemon, const char *endpoint)
{
    struct rdzv_endpoint parsed;
    char our_folder[32];

    snprintf(daemon->endpoint, sizeof(daemon->endpoint), "%s", endpoint);
    if (rdzv_endpoint_parse(endpoint, &parsed) != RDZV_OK || !rdzv_endpoint_is_unix(&parsed))
        return;
    snprintf(our_folder, sizeof(our_folder), "/proc/%d/cwd", (int)getpid());
    for (size_t i = 0; i < parsed.count; i++) {
        rdzv_address_make_absolute(&parsed.addresses[i]);
        /* If that was too long for a socket's 107 bytes, go through /proc. We never call chdir().
         */
        if (rdzv_address_is_relative(&parsed.addresses[i]))
            rdzv_address_prepend(&parsed.addresses[i], our_folder);
    }
    rdzv_endpoint_format(daemon->endpoint, &parsed);
}

/* Every node needs the key, whether or not it serves. */
static enum rdzv_status choose_key(struct daemon *daemon, const struct options *options)
{
    enum key_need need = serving_key_need(options);

    if (options->token_file || rdzv_getenv("RDZV_TOKEN") || need == KEY_UNUSED)
        return make_token_file_absolute();

    enum rdzv_status status = rdzv_user_key_obtain(daemon->launch_id, daemon->user_key);
    if (status != RDZV_OK) {
        daemon->user_key[0] = '\0';
        return need == KEY_REQUIRED ? status : RDZV_OK;
    }
    if (setenv("RDZV_TOKEN_FILE", daemon->user_key, 1) != 0)
        return rdzv_fail_errno("set RDZV_TOKEN_FILE");
    return RDZV_OK;
}

/* Only a port that the kernel chose is news to the user. */
static void announce(const struct daemon *daemon, const struct options *options)
{
    struct rdzv_address address;

    if (rdzv_address_parse(options->endpoint, &address) == RDZV_OK && !address.is_unix &&
        address.port == 0)
        report("serving on %s", daemon->endpoint);
}

static enum rdzv_status embed(struct daemon *daemon, const struct options *options,
                              const struct serving_plan *plan)
{
    bool is_private = plan->count == 0;
    const struct embedded_config config = {
        .launch_id = daemon->launch_id,
        .plan = plan,
        .key_file = is_private ? NULL : rdzv_getenv("RDZV_TOKEN_FILE"),
        .job = daemon->job,
    };

    if (!is_private && rdzv_getenv("RDZV_TOKEN"))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "RDZV_TOKEN cannot be the daemon's key: give --token-file, or unset it");

    enum rdzv_status status = embedded_start(options, &config, &daemon->server);
    if (status != RDZV_OK)
        return status;
    set_endpoint(daemon, rdzv_server_endpoint(daemon->server, 0));
    if (!is_private)
        announce(daemon, options);
    return RDZV_OK;
}

static enum rdzv_status find_or_embed(struct daemon *daemon, const struct options *options)
{
    struct serving_plan plan;
    enum rdzv_status status = serving_plan(options, rdzv_getenv("RDZV_TOKEN_FILE"), &plan);

    if (status != RDZV_OK)
        return status;
    if (plan.count > 0 || !options->endpoint) {
        status = embed(daemon, options, &plan);
        if (status == RDZV_OK || rdzv_thread_errno() != EADDRINUSE)
            return status;
        if (options->node_rank != RDZV_ANY_RANK)
            return rdzv_fail(status, "%s; give all nodes another port", rdzv_errmsg());
        /* Of launchers that have no numbers and share a machine, the first serves. */
        rdzv_server_free(daemon->server);
        daemon->server = NULL;
    }
    set_endpoint(daemon, options->endpoint);
    return RDZV_OK;
}

enum rdzv_status daemon_ensure_relay(struct daemon *daemon, const struct options *options)
{
    if (!options->needs_relay || relay_check(&daemon->relay))
        return RDZV_OK;
    return relay_start(&daemon->relay, daemon->endpoint);
}

enum rdzv_status daemon_open(struct daemon *daemon, const struct options *options)
{
    uint64_t random;

    *daemon = (struct daemon){.job = options->job,
                              .wait_ms = options->timeout_ms,
                              .is_served = options->serving != SERVE_NONE};
    if (!rdzv_random_bytes(&random, sizeof(random)))
        return rdzv_fail_errno("get random bytes");
    snprintf(daemon->launch_id, sizeof(daemon->launch_id), "%016" PRIx64, random);
    /* It is another launcher's, which may end before we do. Our ranks get ours, or none. */
    unsetenv("RDZV_RELAY");

    enum rdzv_status status = choose_key(daemon, options);
    if (status != RDZV_OK)
        return status;
    if (!daemon->job && options->endpoint)
        daemon->job = options_job_in_token(options, daemon->job_in_token);
    status = find_or_embed(daemon, options);
    return status == RDZV_OK ? daemon_ensure_relay(daemon, options) : status;
}

void daemon_close(struct daemon *daemon)
{
    relay_stop(&daemon->relay);
    rdzv_server_free(daemon->server);
}
