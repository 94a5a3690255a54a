/* SPDX-License-Identifier: MIT */
/* The daemon inside the launcher: private to its ranks, or served to all the nodes. */
#pragma once

#include <rdzv/server.h>

#include "tools/rdzv-run/serving.h"

struct embedded_config {
    const char *launch_id;           /* Makes the address of its abstract socket unique. */
    const struct serving_plan *plan; /* Empty for a private daemon. */
    const char *key_file;            /* These two may be NULL. */
    const char *job;
};

/**
 * If the endpoint is in use, rdzv_thread_errno() is EADDRINUSE.
 * @param out Release it with rdzv_server_free(), whatever the result.
 */
enum rdzv_status embedded_start(const struct options *options, const struct embedded_config *config,
                                struct rdzv_server **out);
