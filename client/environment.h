/* SPDX-License-Identifier: MIT */
/* Fills in what the caller's options leave open, from variables and from this machine. */
#pragma once

#include "client/client.h"

/** A join's fields, and the text that they may point to. */
struct rdzv_join_config {
    struct rdzv_join join;
    int64_t timeout_ms;
    char attempt[RDZV_LABEL_MAX + 1];
    char node[RDZV_LABEL_MAX + 1];
};

/** @param enters_job False for an admin client. */
enum rdzv_status rdzv_configure_client(const struct rdzv_client_options *given, bool enters_job,
                                       struct rdzv_client_config *out);

enum rdzv_status rdzv_configure_join(const struct rdzv_group_options *given, const char *host,
                                     struct rdzv_join_config *out);
