/* SPDX-License-Identifier: MIT */
/* The ranks' environment: the launcher's own, with some variables replaced. */
#pragma once

#include "tools/rdzv-run/nodes.h"

struct environment {
    char **variables; /* Ends in NULL, as exec wants it. */
    size_t count;
    bool failed; /* Memory ran out. The flag is sticky, so it is checked only once. */
    char rank[32], torch_rank[32], local_rank[32];
};

/**
 * Copy the launcher's variables, and set those that this node's ranks share in one attempt. @p
 * environment must not move afterwards. Call environment_free() whatever the result.
 */
enum rdzv_status environment_init(struct environment *environment, const struct nodes *nodes,
                                  const struct attempt_job *job);

/** Set the variables that differ between ranks. It allocates nothing, so it is safe after fork. */
void environment_set_rank(struct environment *environment, int rank, int local_rank);

void environment_free(struct environment *environment);
