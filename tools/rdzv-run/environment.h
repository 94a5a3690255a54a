/* SPDX-License-Identifier: MIT */
/* The ranks' environment: the launcher's own, with some variables replaced. */
#pragma once

#include "tools/rdzv-run/nodes.h"
#include "tools/rdzv-run/output.h"

enum {
    RANK_VARIABLES_MAX = 6,
    RANK_VARIABLE_SIZE = PATH_MAX + 32,
};

struct environment {
    char **variables; /* Ends in NULL, as exec wants it. */
    size_t count;
    bool failed; /* Memory ran out. The flag is sticky, so it is checked only once. */
    const struct options *options;
    const struct output *output;
    int role_first_rank;
    const char *visible_gpus; /* The launcher's CUDA_VISIBLE_DEVICES, or NULL. */

    /* The variables that differ between ranks, with which the list begins. */
    char of_rank[RANK_VARIABLES_MAX][RANK_VARIABLE_SIZE];
    size_t of_rank_count;
};

/**
 * Copy the launcher's variables, and set those that this node's ranks share in one attempt. @p
 * environment must not move afterwards. Call environment_free() whatever the result.
 */
enum rdzv_status environment_init(struct environment *environment, const struct nodes *nodes,
                                  const struct attempt_job *job, const struct output *output);

/**
 * In a rank, between fork and exec: set the variables that differ between ranks. After torchrun's
 * command line, also expand ${local_rank} in the program's arguments, in place. Allocates nothing.
 */
void environment_set_rank(struct environment *environment, int rank, int local_rank);

/** Accepts a zeroed struct. */
void environment_free(struct environment *environment);
