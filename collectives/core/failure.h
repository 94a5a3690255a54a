/* SPDX-License-Identifier: MIT */
/* The end of a communicator. The first failure on a node wins, and all its ranks report it. */
#pragma once

#include "collectives/core/control_block.h"

/* A little over the daemon's default resume-grace, after which it reports a process that died. */
enum {
    RDZV_LOSS_DETECTION_MS = 750
};

static inline bool rdzv_comm_has_failed(const struct rdzv_comm *comm)
{
    return atomic_load(&comm->control->failed) != 0;
}

/** Whether it has failed, and other nodes may not know, since the daemon has yet to say so. */
static inline bool rdzv_comm_awaits_announcement(const struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) && rdzv_comm_spans_nodes(comm) &&
           !atomic_load(&comm->announced);
}

/** Return the recorded failure, and make it the calling thread's detail. */
enum rdzv_status rdzv_comm_failure(const struct rdzv_comm *comm);

static inline enum rdzv_status rdzv_comm_health(const struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) ? rdzv_comm_failure(comm) : RDZV_OK;
}

/** Close the gates of all the node's ranks that have not been released. */
void rdzv_close_gates(struct rdzv_comm *comm);

/** Record @p failure with @p status, unless one came first, and wake everybody. From any thread. */
void rdzv_comm_record_failure(struct rdzv_comm *comm, enum rdzv_status status,
                              const struct rdzv_failure *failure);

/** The same for the daemon's, as the callback of the communicator's group. */
void rdzv_comm_on_group_failure(void *context, const struct rdzv_failure *failure);

/** Make @p rank the one behind the calling thread's failure. Returns @p status. */
enum rdzv_status rdzv_comm_blame(const struct rdzv_comm *comm, enum rdzv_status status, int rank);

/** Fail with RDZV_ERR_PEER_LOST, for a rank that is needed and has freed the communicator. */
enum rdzv_status rdzv_fail_for_leaver(const struct rdzv_comm *comm, int rank);

/**
 * End the communicator on every node, because of what rdzv_errmsg() says happened to this rank.
 * @return The failure that won.
 */
enum rdzv_status rdzv_comm_fail(struct rdzv_comm *comm, enum rdzv_status status);

/**
 * Every public call's result passes through this. Where work is queued, a failure of the
 * communicator replaces it, and the rank then counts as told, which releases its streams.
 */
enum rdzv_status rdzv_comm_tell(struct rdzv_comm *comm, enum rdzv_status status);

/** The reasons to stop waiting that every wait has: a failure, a cancellation, the deadline. */
enum rdzv_status rdzv_should_stop(struct rdzv_comm *comm);

/** The end of a grace that starts now, cut short so that a call can still end in time. */
uint64_t rdzv_grace_until(struct rdzv_client *client, uint64_t grace_ms, uint64_t deadline_ms);

/**
 * For an error that a peer's death would explain: give the daemon a moment to name the peer, as
 * that is the better message.
 * @param deadline_ms The call's.
 * @return The group's failure, or else @p status with its detail intact.
 */
enum rdzv_status rdzv_prefer_loss(struct rdzv_group *group, uint64_t deadline_ms,
                                  enum rdzv_status status);

/* These two wait only briefly for the daemon, since the call's deadline may have passed. */

/** Abort @p group with the calling thread's detail, which stays intact. Returns @p status. */
enum rdzv_status rdzv_spread_failure(struct rdzv_group *group, enum rdzv_status status);

/** Leave @p group, which may be NULL, without disturbing the detail. Returns @p status. */
enum rdzv_status rdzv_leave_after(struct rdzv_group *group, enum rdzv_status status);
