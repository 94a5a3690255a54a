/* SPDX-License-Identifier: MIT */
/* Reaches the daemon, or starts it. */
#include "tools/rdzv-run/daemon.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/admin.h"
#include "common/error.h"
#include "common/io.h"
#include "common/stderr_writer.h"
#include "tools/rdzv-run/embedded.h"
#include "tools/rdzv-run/report.h"

static enum rdzv_status connect_admin(const struct daemon *daemon, int64_t timeout_ms,
                                      struct rdzv_client **client)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    options.endpoint = daemon->endpoint;
    options.timeout_ms = timeout_ms;
    enum rdzv_status status = rdzv_admin_new(&options, client);
    if (status == RDZV_OK)
        status = rdzv_client_connect_once(*client);
    if (status != RDZV_ERR_UNREACHABLE || timeout_ms != RDZV_DEFAULT_TIMEOUT)
        return status;
    report("waiting for the daemon: %s", rdzv_errmsg());
    return rdzv_client_connect(*client);
}

/* A client for each request, so that none has to outlive a long job or a restarted daemon. */
enum rdzv_status daemon_request(const struct daemon *daemon,
                                const struct rdzv_wire_request *request, int64_t timeout_ms,
                                json_t **answer)
{
    struct rdzv_client *client = NULL;
    struct rdzv_value body = {0};
    enum rdzv_status status = connect_admin(daemon, timeout_ms, &client);

    if (status == RDZV_OK)
        status = rdzv_admin_call(client, request, &body);
    if (answer)
        *answer = status == RDZV_OK ? json_loadb(body.data, body.size, 0, NULL) : NULL;
    rdzv_value_free(&body);
    rdzv_client_free(client);
    return status;
}

static enum rdzv_status serve(struct daemon *daemon, const struct options *options)
{
    enum rdzv_status status = embedded_start(options, daemon->launch_id, &daemon->server);

    if (status != RDZV_OK)
        return status;
    daemon->endpoint =
        contact_endpoint(daemon->endpoint_text, rdzv_server_endpoint(daemon->server, 0));
    if (!options->serve || !daemon->job)
        return RDZV_OK;

    /* A daemon with a key creates no job on first use. */
    const struct rdzv_wire_request create = {.op = RDZV_OP_JOB_CREATE,
                                             .key = rdzv_str(daemon->job)};
    return daemon_request(daemon, &create, RDZV_DEFAULT_TIMEOUT, NULL);
}

enum rdzv_status daemon_open(struct daemon *daemon, const struct options *options)
{
    uint64_t random;

    *daemon = (struct daemon){.job = options->job};
    if (!rdzv_random_bytes(&random, sizeof(random)))
        return rdzv_fail_errno("get random bytes");
    snprintf(daemon->launch_id, sizeof(daemon->launch_id), "%016" PRIx64, random);
    if (contact_export_token_file() != RDZV_OK)
        return RDZV_ERR_SYSTEM;
    if (options->serve || !options->endpoint)
        return serve(daemon, options);
    daemon->endpoint = contact_endpoint(daemon->endpoint_text, options->endpoint);
    if (!daemon->job)
        daemon->job = contact_job_of_token(daemon->job_in_token, daemon->endpoint);
    return RDZV_OK;
}

void daemon_close(struct daemon *daemon)
{
    rdzv_server_free(daemon->server);
    stderr_writer_stop();
}
