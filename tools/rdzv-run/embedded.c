/* SPDX-License-Identifier: MIT */
/* Configures and starts the embedded daemon. */
#include "tools/rdzv-run/embedded.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/peer.h"
#include "common/text.h"
#include "daemon/embedded.h"
#include "tools/rdzv-run/report.h"

static void log_line(void *context, enum rdzv_log_level level, const char *line)
{
    (void)context;
    report("daemon: %s: %s", rdzv_log_level_name(level), line);
}

static enum rdzv_status configure(struct rdzv_server *server, const struct options *options,
                                  const struct embedded_config *config, bool insecure)
{
    const struct serving_plan *plan = config->plan;
    const char *level = rdzv_getenv("RDZV_LOG");
    char private_address[64];
    char peer_timeout[32] = "never";

    snprintf(private_address, sizeof(private_address), "unix:@" RDZV_LAUNCHER_SOCKET "%s",
             config->launch_id);
    if (options->peer_timeout_ms != RDZV_NEVER)
        snprintf(peer_timeout, sizeof(peer_timeout), "%" PRIu64 "ms", options->peer_timeout_ms);

    const char *const settings[][2] = {
        {"listen", plan->count > 0 ? plan->listen[0] : NULL},
        {"listen", plan->count > 1 ? plan->listen[1] : NULL},
        /* This is also where store-cli looks for launches. */
        {"listen", private_address},
        {"key-file", config->key_file},
        {"peer-timeout", plan->count > 0 ? peer_timeout : NULL},
        /* Together, these two refuse other users wherever the kernel can tell users apart. */
        {"own-user-only", "yes"},
        {"insecure", insecure ? "yes" : "no"},
        {"torch-ports", "any"},
        {"log-level", level ? level : "warning"},
    };
    /*
     * The ranks and our own report already show a job's failures. Other warnings stay, since only
     * they show why a connection was dropped or is left waiting, as when a limit is reached.
     */
    if (!level)
        rdzv_server_omit_job_failures(server);

    enum rdzv_status status = RDZV_OK;
    for (size_t i = 0; status == RDZV_OK && i < ARRAY_SIZE(settings); i++) {
        if (settings[i][1])
            status = rdzv_server_set(server, settings[i][0], settings[i][1]);
    }
    return status;
}

enum rdzv_status embedded_start(const struct options *options, const struct embedded_config *config,
                                struct rdzv_server **out)
{
    struct rdzv_server_options server_options = RDZV_SERVER_OPTIONS_INIT;
    bool insecure;

    *out = NULL;
    server_options.log = log_line;

    enum rdzv_status status = rdzv_read_insecure(&insecure);
    if (status != RDZV_OK)
        return status;
    status = rdzv_server_new(&server_options, out);
    if (status == RDZV_OK)
        status = configure(*out, options, config, insecure);
    if (status == RDZV_OK)
        status = rdzv_server_start_with_job(*out, config->job);
    if (status != RDZV_OK)
        return rdzv_fail_reworded(status, "start the embedded daemon: %s", rdzv_errmsg());
    return RDZV_OK;
}
