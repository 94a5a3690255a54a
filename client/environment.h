/* SPDX-License-Identifier: MIT */
/* Fills in what the caller's options leave open, from variables and from this machine. */
#pragma once

#include "client/launchers.h"
#include "client/state.h"

/** A join's fields, and the text that they may point to. */
struct rdzv_join_config {
    struct rdzv_join join;
    int64_t timeout_ms;
    struct rdzv_launchers launchers;
    const struct rdzv_launcher *chosen; /* Gave the rank; NULL if the caller did. */
    char attempt[RDZV_LABEL_MAX + 1];
    char node[RDZV_LABEL_MAX + 1];
};

/** @param enters_job False for an admin client. */
RDZV_API enum rdzv_status rdzv_configure_client(const struct rdzv_client_options *given,
                                                bool enters_job, struct rdzv_client_config *out);

RDZV_API enum rdzv_status rdzv_configure_join(const struct rdzv_group_options *given,
                                              const char *host, struct rdzv_join_config *out);

/** The name that the processes of one machine and network namespace share. Returns @p out. */
const char *rdzv_default_node(const char *host, char out[RDZV_LABEL_MAX + 1]);

/** Return @p status. If it is a failure, add to its detail where the rank and the tag came from. */
enum rdzv_status rdzv_explain_join(const struct rdzv_join_config *config, enum rdzv_status status);
