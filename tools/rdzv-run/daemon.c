/* SPDX-License-Identifier: MIT */
/* Finds or starts the daemon, and connects to it. */
#include "tools/rdzv-run/daemon.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/error.h"
#include "common/io.h"
#include "common/path.h"
#include "common/stderr_writer.h"
#include "tools/rdzv-run/embedded.h"
#include "tools/rdzv-run/report.h"

enum rdzv_status daemon_connect(const struct daemon *daemon, const char *job, int64_t timeout_ms,
                                bool may_wait, struct rdzv_client **out)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    options.endpoint = daemon->endpoint;
    options.relay = daemon->relay.address;
    options.job = job;
    options.timeout_ms = timeout_ms;

    enum rdzv_status status = job ? rdzv_client_new(&options, out) : rdzv_admin_new(&options, out);
    if (status == RDZV_OK)
        status = rdzv_client_connect_once(*out);
    if (status != RDZV_ERR_UNREACHABLE || !may_wait)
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
    struct rdzv_value body = {0};
    enum rdzv_status status =
        daemon_connect(daemon, NULL, timeout_ms, timeout_ms == RDZV_DEFAULT_TIMEOUT, &client);

    if (status == RDZV_OK)
        status = rdzv_admin_call(client, request, &body);
    if (answer)
        *answer = status == RDZV_OK ? json_loadb(body.data, body.size, 0, NULL) : NULL;
    rdzv_value_free(&body);
    rdzv_client_free(client);
    return status;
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
    struct rdzv_address address;
    char our_folder[32];

    snprintf(daemon->endpoint, sizeof(daemon->endpoint), "%s", endpoint);
    if (rdzv_address_parse(endpoint, &address) != RDZV_OK || !rdzv_address_is_relative(&address))
        return;
    rdzv_address_make_absolute(&address);
    /* If that was too long for a socket's 107 bytes, go through /proc. We never call chdir(). */
    snprintf(our_folder, sizeof(our_folder), "/proc/%d/cwd", (int)getpid());
    if (rdzv_address_is_relative(&address))
        rdzv_address_prepend(&address, our_folder);
    rdzv_address_format(daemon->endpoint, &address);
}

static enum rdzv_status serve(struct daemon *daemon, const struct options *options)
{
    enum rdzv_status status = embedded_start(options, daemon->launch_id, &daemon->server);

    if (status != RDZV_OK)
        return status;
    set_endpoint(daemon, rdzv_server_endpoint(daemon->server, 0));
    if (!options->serve || !daemon->job)
        return RDZV_OK;

    /* A daemon with a key creates no job on first use. */
    const struct rdzv_wire_request create = {.op = RDZV_OP_JOB_CREATE,
                                             .key = rdzv_str(daemon->job)};
    return daemon_request(daemon, &create, RDZV_DEFAULT_TIMEOUT, NULL);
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

    *daemon = (struct daemon){.job = options->job, .wait_ms = options->timeout_ms};
    if (!rdzv_random_bytes(&random, sizeof(random)))
        return rdzv_fail_errno("get random bytes");
    snprintf(daemon->launch_id, sizeof(daemon->launch_id), "%016" PRIx64, random);
    if (make_token_file_absolute() != RDZV_OK)
        return RDZV_ERR_SYSTEM;
    /* It is another launcher's, which may end before we do. Our ranks get ours, or none. */
    unsetenv("RDZV_RELAY");

    enum rdzv_status status = RDZV_OK;
    if (options->serve || !options->endpoint) {
        status = serve(daemon, options);
    } else {
        set_endpoint(daemon, options->endpoint);
        if (!daemon->job)
            daemon->job = options_job_in_token(options, daemon->job_in_token);
    }
    return status == RDZV_OK ? daemon_ensure_relay(daemon, options) : status;
}

void daemon_close(struct daemon *daemon)
{
    relay_stop(&daemon->relay);
    rdzv_server_free(daemon->server);
    stderr_writer_stop();
}
