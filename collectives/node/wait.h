/* SPDX-License-Identifier: MIT */
/* How a rank waits for its peers: it spins, then yields, then sleeps. */
#pragma once

#include "collectives/core/comm.h"

struct rdzv_condition {
    /** Cheap, and called all the time. */
    bool (*holds)(const struct rdzv_comm *comm, void *context);

    /** Optional, and called before each sleep: fails if the condition can no longer come true. */
    enum rdzv_status (*check)(struct rdzv_comm *comm, void *context);
    void *context;
};

/**
 * Wait until the condition holds or fails, the communicator fails, the client is cancelled or the
 * operation's deadline passes. It does not itself end the communicator. Tagged messages move
 * meanwhile.
 */
enum rdzv_status rdzv_await(struct rdzv_comm *comm, const struct rdzv_condition *condition);

/**
 * Move whatever can move of the communicator's messages, and of its traffic with other nodes. A
 * failure has ended it.
 * @param moved Set if anything did.
 */
enum rdzv_status rdzv_progress(struct rdzv_comm *comm, bool *moved);

/** Tell the peers which processor this rank is on, so that none spins on it, and return that. */
int rdzv_publish_processor(struct rdzv_comm *comm);
