/* SPDX-License-Identifier: MIT */
/* Makes an NCCL communicator of a group's ranks. */
#pragma once

#include "collectives/cuda/driver.h"
#include "collectives/nccl/library.h"

/**
 * Collective: find out whether NCCL would take these ranks. It would not if one lacks the library,
 * if versions differ, or if two share a GPU.
 * @param status   What this rank has found wrong so far. If nothing, @p gpu is its device.
 * @param unanimous Set if every rank has the same result, as the round itself went through.
 */
enum rdzv_status rdzv_nccl_survey(struct rdzv_group *group, const struct rdzv_gpu *gpu,
                                  enum rdzv_status status, uint64_t deadline_ms, bool *unanimous);

struct rdzv_nccl_plan {
    const struct rdzv_gpu *gpu;
    const ncclConfig_t *config;
    size_t ranks_per_id; /* 0 for the default. */
    uint64_t deadline_ms;
};

/**
 * Collective, after a survey: exchange IDs and run NCCL's init. A failure on one rank aborts
 * @p group, which ends the wait of the others.
 */
enum rdzv_status rdzv_nccl_init(struct rdzv_group *group, const struct rdzv_nccl_plan *plan,
                                ncclComm_t *out);
