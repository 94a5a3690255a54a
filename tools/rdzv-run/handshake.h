/* SPDX-License-Identifier: MIT */
/* The first round of a new group of launchers: they check that they agree, and number the ranks. */
#pragma once

#include "tools/rdzv-run/nodes.h"

/** The options that all nodes must have in common, as a user would type them. Returns @p out. */
const char *handshake_terms(const struct options *options, char out[RDZV_TERMS_MAX]);

/** @param status This node's own, as for nodes_exchange(). */
enum rdzv_status handshake_run(struct nodes *nodes, enum rdzv_status status);
