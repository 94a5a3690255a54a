/* SPDX-License-Identifier: MIT */
/* A CUDA communicator's own NCCL communicator, as the CUDA back end sees it. */
#pragma once

#include "collectives/core/comm.h"
#include "collectives/gpu/driver.h"

/** Prepare, without loading NCCL: many communicators never need it. */
enum rdzv_status rdzv_nccl_network_open(struct rdzv_comm *comm, const struct rdzv_gpu *gpu);

/**
 * NCCL's asynchronous error, if it has one.
 * @param may_block False for the watchdog: a rank that is inside NCCL looks for itself.
 */
enum rdzv_status rdzv_nccl_network_check(struct rdzv_comm *comm, bool may_block);

/**
 * For the watchdog, as often as it likes: have NCCL aborted. Never blocks.
 * @return Whether NCCL has stopped moving data.
 */
bool rdzv_nccl_network_abort(struct rdzv_comm *comm);

/** In place of closing, for a communicator that is leaked. The watchdog can still abort NCCL. */
void rdzv_nccl_network_abandon(struct rdzv_comm *comm);

/**
 * Once the watchdog has stopped: end NCCL, and release the state.
 * @param together Whether the node's other ranks are doing the same.
 * @return An error if NCCL has not ended, and so may still use the communicator's memory.
 */
enum rdzv_status rdzv_nccl_network_close(struct rdzv_comm *comm, bool together);
