/* SPDX-License-Identifier: MIT */
/* The daemon inside the launcher: private to its ranks, or with --serve for all the nodes. */
#pragma once

#include <rdzv/server.h>

#include "tools/rdzv-run/options.h"

/**
 * @param launch_id Makes a private daemon's address unique.
 * @param out       Release it with rdzv_server_free(), whatever the result.
 */
enum rdzv_status embedded_start(const struct options *options, const char *launch_id,
                                struct rdzv_server **out);
