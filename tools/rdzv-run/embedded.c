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
#include "common/stderr_writer.h"
#include "common/text.h"
#include "daemon/embedded.h"
#include "tools/rdzv-run/report.h"

static void log_line(void *context, enum rdzv_log_level level, const char *line)
{
    (void)context;
    stderr_writer_printf("rdzv-run: daemon: %s: %s", rdzv_log_level_name(level), line);
}

/* The daemon's own check would name flags that rdzv-run lacks, and `insecure` turns it off. */
static enum rdzv_status check_exposure(const struct options *options)
{
    struct rdzv_address address;
    struct rdzv_sockaddr resolved[RDZV_RESOLVED_MAX];
    size_t count = 0;

    if (!options->serve || options->token_file)
        return RDZV_OK;

    enum rdzv_status status = rdzv_address_parse(options->endpoint, &address);
    if (status == RDZV_OK && !address.is_unix)
        status = rdzv_address_resolve(&address, resolved, &count);
    if (status != RDZV_OK)
        return rdzv_fail(status, "--serve: %s", rdzv_errmsg());
    for (size_t i = 0; i < count; i++) {
        if (!rdzv_is_loopback(&resolved[i]))
            return rdzv_fail(RDZV_ERR_INVALID,
                             "--serve: beyond loopback it needs a key: make one with `store-cli "
                             "keygen FILE`, and give it to every node as --token-file");
    }
    return RDZV_OK;
}

static enum rdzv_status configure(struct rdzv_server *server, const struct options *options,
                                  const char *launch_id, bool insecure)
{
    const char *level = rdzv_getenv("RDZV_LOG");
    char private_address[64];
    char peer_timeout[32] = "never";

    snprintf(private_address, sizeof(private_address), "unix:@" RDZV_LAUNCHER_SOCKET "%s",
             launch_id);
    if (options->peer_timeout_ms != RDZV_NEVER)
        snprintf(peer_timeout, sizeof(peer_timeout), "%" PRIu64 "ms", options->peer_timeout_ms);

    const char *const settings[][2] = {
        {"listen", options->serve ? options->endpoint : private_address},
        {"key-file", options->serve ? options->token_file : NULL},
        {"peer-timeout", options->serve ? peer_timeout : NULL},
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

/* Debian resolves the machine's own name to 127.0.1.1, which no other machine can reach. */
static void announce(const struct rdzv_server *server, const struct options *options)
{
    static const char own_name[] = "127.0.1.1:";
    const char *address;

    for (size_t i = 0; (address = rdzv_server_endpoint(server, i)); i++) {
        report("serving on %s", address);
        if (strncmp(address, own_name, strlen(own_name)) == 0 && options->nodes > 1)
            report("other machines cannot reach that: give --endpoint this node's IP address");
    }
}

enum rdzv_status embedded_start(const struct options *options, const char *launch_id,
                                struct rdzv_server **out)
{
    struct rdzv_server_options server_options = RDZV_SERVER_OPTIONS_INIT;
    bool insecure;

    *out = NULL;
    server_options.log = log_line;

    enum rdzv_status status = rdzv_read_insecure(&insecure);
    if (status == RDZV_OK)
        status = check_exposure(options);
    if (status == RDZV_OK)
        status = stderr_writer_start("rdzv-run: daemon: warning: ", 0);
    if (status != RDZV_OK)
        return status;
    status = rdzv_server_new(&server_options, out);
    if (status == RDZV_OK)
        status = configure(*out, options, launch_id, insecure);
    if (status == RDZV_OK)
        status = rdzv_server_start(*out);
    if (status != RDZV_OK)
        return rdzv_fail(status, "start the embedded daemon: %s", rdzv_server_errmsg());
    if (options->serve)
        announce(*out, options);
    return RDZV_OK;
}
