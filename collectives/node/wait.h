/* SPDX-License-Identifier: MIT */
/* Adaptive waiting: a rank spins, then yields, then sleeps, and drives progress throughout. */
#pragma once

#include "collectives/core/comm.h"

struct rdzv_condition {
    /** Called at every poll, so it must be cheap. */
    bool (*holds)(const struct rdzv_comm *comm, void *context);

    /** Optional, and called before each sleep: fails if the condition can no longer come true. */
    enum rdzv_status (*check)(struct rdzv_comm *comm, void *context);
    void *context;
};

/**
 * Wait until the condition holds or fails, the communicator fails, the client is cancelled or the
 * operation's deadline passes. Tagged messages make progress meanwhile. The caller decides whether
 * an error ends the communicator.
 */
enum rdzv_status rdzv_await(struct rdzv_comm *comm, const struct rdzv_condition *condition);

/**
 * The progress engine: advance tagged messages and traffic with other nodes, without blocking. An
 * error means that the communicator has failed.
 * @param moved Set if anything advanced.
 */
enum rdzv_status rdzv_progress(struct rdzv_comm *comm, bool *moved);

/** Publish and return this rank's current processor, so that no peer spins on that processor. */
int rdzv_publish_processor(struct rdzv_comm *comm);
