/* SPDX-License-Identifier: MIT */
/*
 * How a communicator fails, which is permanent. The first failure on a node is recorded in the
 * control block, and all the node's ranks report that one. The daemon announces it to other nodes.
 */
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

/** Whether the communicator has failed, and the daemon has yet to tell the other nodes. */
static inline bool rdzv_comm_awaits_announcement(const struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) && rdzv_comm_spans_nodes(comm) &&
           !atomic_load(&comm->announced);
}

/** Return the recorded failure, and make it the calling thread's last error. */
enum rdzv_status rdzv_comm_failure(const struct rdzv_comm *comm);

static inline enum rdzv_status rdzv_comm_health(const struct rdzv_comm *comm)
{
    return rdzv_comm_has_failed(comm) ? rdzv_comm_failure(comm) : RDZV_OK;
}

/** Close the gate (see rdzv_gate()) of every local rank whose streams have not been released. */
void rdzv_close_gates(struct rdzv_comm *comm);

/** Record @p failure with @p status, unless another came first, and wake the node. Thread-safe. */
void rdzv_comm_record_failure(struct rdzv_comm *comm, enum rdzv_status status,
                              const struct rdzv_failure *failure);

/** Record a failure that the daemon announces. This is the group's failure callback. */
void rdzv_comm_on_group_failure(void *context, const struct rdzv_failure *failure);

/** Name @p rank as the cause of the calling thread's last error. Returns @p status. */
enum rdzv_status rdzv_comm_blame(const struct rdzv_comm *comm, enum rdzv_status status, int rank);

/** Fail with RDZV_ERR_PEER_LOST, for a rank that is needed and has freed the communicator. */
enum rdzv_status rdzv_fail_for_leaver(const struct rdzv_comm *comm, int rank);

/**
 * Fail the communicator on every node, with the calling thread's last error as the reason.
 * @return The recorded failure, which may be an earlier one.
 */
enum rdzv_status rdzv_comm_fail(struct rdzv_comm *comm, enum rdzv_status status);

/**
 * Filter a public call's result. On CUDA, a failure of the communicator replaces @p status. The
 * program then counts as told of the failure, so the watchdog may release this rank's streams.
 */
enum rdzv_status rdzv_comm_tell(struct rdzv_comm *comm, enum rdzv_status status);

/** Fail with RDZV_ERR_CANCELLED if the client was cancelled, or this thread is interrupted. */
enum rdzv_status rdzv_check_cancelled(const struct rdzv_client *client);

/** Fail if a wait must end: the communicator failed, or the call was cancelled or timed out. */
enum rdzv_status rdzv_should_stop(struct rdzv_comm *comm);

/** The end of a grace period that starts now, capped so that a call can still end in time. */
uint64_t rdzv_grace_until(struct rdzv_client *client, uint64_t grace_ms, uint64_t deadline_ms);

/**
 * After an error that a peer's death would explain, wait briefly for the daemon to name the peer,
 * since that makes the better message. @p deadline_ms is the call's deadline.
 * @return The group's failure, or else @p status with its error message intact.
 */
enum rdzv_status rdzv_prefer_loss(struct rdzv_group *group, uint64_t deadline_ms,
                                  enum rdzv_status status);

/* The next two wait only briefly for the daemon, since the call's deadline may have passed. */

/** Abort @p group with the calling thread's last error, which is kept. Returns @p status. */
enum rdzv_status rdzv_spread_failure(struct rdzv_group *group, enum rdzv_status status);

/** Leave @p group, which may be NULL, and keep the thread's last error. Returns @p status. */
enum rdzv_status rdzv_leave_after(struct rdzv_group *group, enum rdzv_status status);

/** Fail the communicator on this node, with RDZV_ERR_ABORTED or as a loss, blaming this rank. */
void rdzv_comm_record_own_failure(struct rdzv_comm *comm, enum rdzv_status status,
                                  const char *reason);
