/* SPDX-License-Identifier: MIT */
/* The NCCL communicator that a communicator on CUDA owns. */
#pragma once

#include "collectives/core/comm.h"
#include "collectives/gpu/driver.h"

/** Allocate the state. NCCL is not loaded yet, since many communicators never need it. */
enum rdzv_status rdzv_nccl_network_open(struct rdzv_comm *comm, const struct rdzv_gpu *gpu);

/**
 * Return NCCL's asynchronous error, if there is one.
 * @param may_block False skips the check while the rank is inside NCCL, where it polls by itself.
 */
enum rdzv_status rdzv_nccl_network_check(struct rdzv_comm *comm, bool may_block);

/**
 * For the watchdog: start ncclCommAbort() on a task. Idempotent, and never blocks.
 * @return Whether NCCL has stopped moving data.
 */
bool rdzv_nccl_network_abort(struct rdzv_comm *comm);

/** Replaces close for a communicator that is leaked. The watchdog can still abort NCCL. */
void rdzv_nccl_network_abandon(struct rdzv_comm *comm);

/**
 * Destroy or abort the NCCL communicator, and free the state. The watchdog must have stopped.
 * @param together Whether the node's other ranks are closing too. If not, NCCL is aborted.
 * @return An error if NCCL has not ended, and so may still use the communicator's memory.
 */
enum rdzv_status rdzv_nccl_network_close(struct rdzv_comm *comm, bool together);
