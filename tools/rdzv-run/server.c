/* SPDX-License-Identifier: MIT */
/* Chooses the embedded daemon's settings. */
#include "tools/rdzv-run/server.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/address.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"
#include "tools/rdzv-run/report.h"

static void log_line(void *context, enum rdzv_log_level level, const char *line)
{
    (void)context;
    report("daemon: %s: %s", rdzv_log_level_name(level), line);
}

/*
 * The ranks and our own report tell of a job's failures. Nothing but a warning tells why a
 * connection was dropped or is left waiting, as when a limit is reached.
 */
static void log_unless_about_a_job(void *context, enum rdzv_log_level level, const char *line)
{
    if (level != RDZV_LOG_WARNING || strncmp(line, "job ", strlen("job ")) != 0)
        log_line(context, level, line);
}

static enum rdzv_status configure(struct rdzv_server *server, const struct options *options,
                                  const char *launch_id)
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
        {"own-user-only", "yes"},
        {"torch-ports", "any"},
        {"log-level", level ? level : "warning"},
    };
    enum rdzv_status status = RDZV_OK;
    for (size_t i = 0; status == RDZV_OK && i < ARRAY_SIZE(settings); i++) {
        if (settings[i][1])
            status = rdzv_server_set(server, settings[i][0], settings[i][1]);
    }
    return status;
}

/* Debian gives the machine's own name this address, which no other machine can reach. */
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

enum rdzv_status server_start(const struct options *options, const char *launch_id,
                              struct rdzv_server **out)
{
    struct rdzv_server_options server_options = RDZV_SERVER_OPTIONS_INIT;

    server_options.log = rdzv_getenv("RDZV_LOG") ? log_line : log_unless_about_a_job;
    enum rdzv_status status = rdzv_server_new(&server_options, out);
    if (status == RDZV_OK)
        status = configure(*out, options, launch_id);
    if (status == RDZV_OK)
        status = rdzv_server_start(*out);
    /* The daemon's own words would name flags that we do not have. */
    if (status != RDZV_OK && !options->token_file && strstr(rdzv_server_errmsg(), "--insecure"))
        return rdzv_fail(status,
                         "--serve: beyond loopback it needs a key: make one with `store-cli "
                         "keygen FILE`, and give it to every node as --token-file");
    if (status != RDZV_OK)
        return rdzv_fail(status, "start the embedded daemon: %s", rdzv_server_errmsg());
    if (options->serve)
        announce(*out, options);
    return RDZV_OK;
}
