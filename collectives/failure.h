/* SPDX-License-Identifier: MIT */
/* The end of a communicator. The first failure on a node wins, and all its ranks report it. */
#pragma once

#include "collectives/board.h"

/* A little over the daemon's default resume-grace, after which it reports a process that died. */
enum {
    RDZV_LOSS_NOTICE_MS = 750
};

static inline bool rdzv_comm_has_failed(const struct rdzv_comm *comm)
{
    return atomic_load(&comm->board->failed) != 0;
}

/** Return the recorded failure, and make it the calling thread's detail. */
enum rdzv_status rdzv_comm_failure(const struct rdzv_comm *comm);

static inline enum rdzv_status rdzv_comm_health(const struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) ? rdzv_comm_failure(comm) : RDZV_OK;
}

/** Record a failure and wake everybody. @p context is the communicator. Any thread may call. */
void rdzv_comm_record_failure(void *context, enum rdzv_status status, const char *message);

/**
 * End the communicator on every node, because of what rdzv_errmsg() says happened to this rank.
 * @return The failure that won.
 */
enum rdzv_status rdzv_comm_fail(struct rdzv_comm *comm, enum rdzv_status status);

/**
 * For an error that a peer's death would explain: give the daemon a moment to name the peer, as
 * that is the better message.
 * @return The group's failure, or else @p status with its detail intact.
 */
enum rdzv_status rdzv_prefer_loss(struct rdzv_group *group, enum rdzv_status status);

/** Abort @p group with the calling thread's detail, which stays intact. Returns @p status. */
enum rdzv_status rdzv_spread_failure(struct rdzv_group *group, enum rdzv_status status);

/** Leave @p group, which may be NULL, without disturbing the detail. Returns @p status. */
enum rdzv_status rdzv_leave_after(struct rdzv_group *group, enum rdzv_status status);
