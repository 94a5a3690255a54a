/* SPDX-License-Identifier: MIT */
/* Connects to the daemon that the command line, the environment or the defaults name. */
#pragma once

#include "tools/store-cli/cli.h"

/** Whether -e or RDZV_ENDPOINT names the daemon. */
bool cli_has_endpoint(const struct cli *cli);

/** Whether the packaged daemon's socket is there, and so is the default endpoint. */
bool cli_has_system_socket(void);

/** Set cli->client, unconnected. */
enum rdzv_status cli_create_client(struct cli *cli);

enum rdzv_status cli_connect(struct cli *cli);
void cli_disconnect(struct cli *cli);
