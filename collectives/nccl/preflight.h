/* SPDX-License-Identifier: MIT */
/* The check that comes before NCCL's init. */
#pragma once

#include "collectives/gpu/driver.h"
#include "collectives/nccl/library.h"

enum {
    RDZV_NCCL_RANKS_PER_ID = 128, /* By default. One ID's listener serves its ranks one by one. */
};

struct rdzv_nccl_args {
    const struct rdzv_gpu *gpu;
    const ncclConfig_t *config;
    size_t ranks_per_id;
    uint64_t deadline_ms;
};

/**
 * Collective: find out whether NCCL would take these ranks. It would not if one lacks the library,
 * if versions or arguments differ, or if two share a GPU.
 * @param status    What this rank has found wrong so far. If nothing, @p args is complete.
 * @param unanimous Set if every rank has the same result, as the rounds themselves went through.
 */
enum rdzv_status rdzv_nccl_preflight(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                     enum rdzv_status status, bool *unanimous);
