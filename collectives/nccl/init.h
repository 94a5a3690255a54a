/* SPDX-License-Identifier: MIT */
/* Makes an NCCL communicator of a group's ranks. */
#pragma once

#include "collectives/nccl/preflight.h"

/**
 * Collective, after the preflight check: exchange IDs and run NCCL's init. A failure on one rank
 * aborts @p group, which ends the wait of the others.
 */
enum rdzv_status rdzv_nccl_init(struct rdzv_group *group, const struct rdzv_nccl_args *args,
                                ncclComm_t *out);
