/* SPDX-License-Identifier: MIT */
/* Chooses the daemon, and connects to it within the command's timeout. */
#include "tools/store-cli/connection.h"

#include <unistd.h>

#include "client/admin.h"
#include "client/private.h"
#include "common/address.h"
#include "common/clock.h"
#include "common/error.h"
#include "common/text.h"

enum {
    /* With -t 0 nothing is waited for, but an answer still takes time. */
    NO_WAIT_DEADLINE_MS = 5000,
    /* A quicker connect is not deducted, so that "-t 30s" times out "after 30s". */
    NEGLIGIBLE_CONNECT_MS = 250,
};

bool cli_has_endpoint(const struct cli *cli)
{
    return cli->endpoint || rdzv_getenv("RDZV_ENDPOINT");
}

bool cli_has_system_socket(void)
{
    return access(RDZV_SYSTEM_SOCKET, F_OK) == 0;
}

/* NULL lets the library read RDZV_ENDPOINT, and name it if it is wrong. */
static const char *choose_endpoint(const struct cli *cli)
{
    if (cli_has_endpoint(cli))
        return cli->endpoint;
    return cli_has_system_socket() ? "unix:" RDZV_SYSTEM_SOCKET : RDZV_DEFAULT_ENDPOINT;
}

static int64_t public_timeout(uint64_t ms)
{
    return ms > INT64_MAX ? RDZV_FOREVER : (int64_t)MAX(ms, 1);
}

enum rdzv_status cli_create_client(struct cli *cli)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;

    options.endpoint = choose_endpoint(cli);
    options.job = cli->job;
    options.token_file = cli->token_file;
    if (cli->has_timeout)
        options.timeout_ms =
            cli->timeout_ms ? public_timeout(cli->timeout_ms) : NO_WAIT_DEADLINE_MS;
    return cli->command->is_admin ? rdzv_admin_new(&options, &cli->client)
                                  : rdzv_client_new(&options, &cli->client);
}

enum rdzv_status cli_connect(struct cli *cli)
{
    uint64_t began_at = rdzv_now_ms();
    enum rdzv_status status = cli->timeout_ms > 0 ? rdzv_client_connect(cli->client)
                                                  : rdzv_client_connect_once(cli->client);
    uint64_t spent = rdzv_now_ms() - began_at;
    uint64_t deducted = spent < NEGLIGIBLE_CONNECT_MS ? 0 : MIN(spent, cli->timeout_ms);

    if (cli->has_timeout)
        cli->wait_ms = public_timeout(cli->timeout_ms - deducted);
    if (status == RDZV_ERR_UNREACHABLE && !cli->has_timeout)
        return rdzv_fail(status, "%s; %s", rdzv_errmsg(),
                         strchr(rdzv_client_endpoint(cli->client), ',')
                             ? "a standby refuses until it has taken over: wait for that with -t"
                             : "start rdzvd, name another with -e, or wait for it with -t");
    return status;
}

void cli_disconnect(struct cli *cli)
{
    rdzv_client_free(cli->client);
    cli->client = NULL;
}
