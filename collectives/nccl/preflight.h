/* SPDX-License-Identifier: MIT */
/* The preflight check, which runs before NCCL's init. */
#pragma once

#include "collectives/gpu/driver.h"
#include "collectives/nccl/library.h"

enum {
    RDZV_NCCL_RANKS_PER_ID = 128, /* The default. An ID's listener serves its ranks serially. */
};

struct rdzv_nccl_args {
    const struct rdzv_gpu *gpu;
    const ncclConfig_t *config;
    size_t ranks_per_id;
    uint64_t deadline_ms;
};

/**
 * Collective: check that NCCL would accept these ranks. It would not if a rank lacks the library,
 * if versions or arguments differ, or if two ranks share a GPU.
 * @param status    This rank's error so far. @p args is complete only if this is RDZV_OK.
 * @param unanimous Set if the gather and the broadcast succeeded, so all ranks have one result.
 */
enum rdzv_status rdzv_nccl_preflight(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                     enum rdzv_status status, bool *unanimous);
