/* SPDX-License-Identifier: MIT */
/* What this node's ranks start with in one attempt: variables, streams and processors. */
#pragma once

#include "tools/rdzv-run/binding.h"
#include "tools/rdzv-run/environment.h"
#include "tools/rdzv-run/keeper.h"
#include "tools/rdzv-run/output.h"

struct ranks {
    struct keeper_config config;
    struct output *output;
    struct environment environment;
    const struct binding_plan *binding;
    char **program;
    int first_rank;
    bool all_have_input;
};

/** @p ranks must not move afterwards. Call ranks_free() whatever the result. */
enum rdzv_status ranks_init(struct ranks *ranks, const struct nodes *nodes,
                            const struct attempt_job *job, const struct binding_plan *binding);

void ranks_free(struct ranks *ranks);
