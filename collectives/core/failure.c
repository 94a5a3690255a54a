/* SPDX-License-Identifier: MIT */
/* Records, reports and propagates the failure of a communicator. */
#include "collectives/core/failure.h"

#include <inttypes.h>

#include "collectives/core/backend.h"
#include "collectives/core/futex.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/units.h"

enum {
    FIRST_REPORT_MS = 1000,

    /* A call must end within 1 s of its deadline, and may tell the daemon after a grace period. */
    GRACE_OVERRUN_MS = 500,
};

enum rdzv_status rdzv_comm_failure(const struct rdzv_comm *comm)
{
    const struct rdzv_rank_slot *slot = comm->locals[atomic_load(&comm->control->failed) - 1].slot;

    return rdzv_set_failure(&slot->failure);
}

void rdzv_close_gates(struct rdzv_comm *comm)
{
    for (int local = 0; comm->flags && local < comm->local_size; local++) {
        uint64_t open = 0;

        /* A stream's wait compares by signed difference, so -1 blocks a wait for 0. */
        atomic_compare_exchange_strong(rdzv_gate(comm, local), &open, (uint64_t)-1);
    }
}

void rdzv_comm_record_failure(struct rdzv_comm *comm, enum rdzv_status status,
                              const struct rdzv_failure *failure)
{
    uint32_t healthy = 0;

    /* A rank fills its own slot and then publishes it, so one that dies midway blocks nobody. */
    if (!atomic_flag_test_and_set(&comm->failing)) {
        comm->slot->failure = *failure;
        comm->slot->failure.status = status;

        /* Close the gates first, since any rank that sees the failure may release its streams. */
        rdzv_close_gates(comm);
        atomic_compare_exchange_strong(&comm->control->failed, &healthy,
                                       (uint32_t)comm->local_rank + 1);
        rdzv_wake_all(comm);
        rdzv_abort_futex_wake(comm);
    }

    /* Another thread of this rank may still be recording its failure. */
    for (unsigned turn = 0; !rdzv_comm_has_failed(comm);)
        rdzv_back_off(&turn);
}

void rdzv_comm_on_group_failure(void *context, const struct rdzv_failure *failure)
{
    struct rdzv_comm *comm = context;

    rdzv_comm_record_failure(comm, failure->status, failure);
    atomic_store(&comm->announced, true);
}

enum rdzv_status rdzv_comm_blame(const struct rdzv_comm *comm, enum rdzv_status status, int rank)
{
    struct rdzv_ranges ranks = {0};

    rdzv_ranges_add(&ranks, (uint32_t)rank);
    rdzv_group_blame(comm->group, status, &ranks);
    return status;
}

enum rdzv_status rdzv_fail_for_leaver(const struct rdzv_comm *comm, int rank)
{
    rdzv_set_errmsg("rank %d has freed the communicator", rank);
    return rdzv_comm_blame(comm, RDZV_ERR_PEER_LOST, rank);
}

enum rdzv_status rdzv_comm_tell(struct rdzv_comm *comm, enum rdzv_status status)
{
    if (!comm->backend->streams || !rdzv_comm_has_failed(comm))
        return status;
    if (!atomic_exchange(&comm->told, true))
        rdzv_abort_futex_wake(comm);
    return rdzv_comm_failure(comm);
}

enum rdzv_status rdzv_spread_failure(struct rdzv_group *group, enum rdzv_status status)
{
    const struct rdzv_failure failure = *rdzv_thread_failure();

    if (rdzv_group_status(group) == RDZV_OK)
        rdzv_group_fail(group, status, failure.message);
    rdzv_set_failure(&failure);
    return status;
}

enum rdzv_status rdzv_leave_after(struct rdzv_group *group, enum rdzv_status status)
{
    const struct rdzv_failure failure = *rdzv_thread_failure();

    rdzv_group_abandon(group);
    rdzv_set_failure(&failure);
    return status;
}

enum rdzv_status rdzv_comm_fail(struct rdzv_comm *comm, enum rdzv_status status)
{
    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_failure(comm);

    if (status != RDZV_ERR_PEER_LOST && status != RDZV_ERR_ABORTED && status != RDZV_ERR_NETWORK) {
        if (comm->in_call)
            rdzv_reword("%s (rank %d, in %s #%" PRIu64 ")", rdzv_errmsg(), comm->rank,
                        comm->operation, comm->call_number);
        else
            rdzv_reword("%s (rank %d, in %s)", rdzv_errmsg(), comm->rank, comm->operation);
    }
    rdzv_comm_record_failure(comm, status, rdzv_thread_failure());

    /* A single node skips the daemon, so an unreachable daemon cannot delay the failure. */
    if (rdzv_comm_spans_nodes(comm))
        rdzv_spread_failure(comm->group, status);
    return rdzv_comm_failure(comm);
}

/*
 * Only the daemon knows if a rank of another node left before this call, and the daemon learns of
 * calls from heartbeats, which are rare. So a long wait sends extra ones, at doubling intervals.
 */
static void report_long_wait(struct rdzv_comm *comm, uint64_t now)
{
    uint64_t waited = now - comm->waiting_since_ms;

    if (waited >= MAX(FIRST_REPORT_MS, 2 * comm->reported_after_ms)) {
        comm->reported_after_ms = waited;
        rdzv_client_report_progress(comm->client);
    }
}

enum rdzv_status rdzv_check_cancelled(const struct rdzv_client *client)
{
    if (rdzv_client_is_cancelled(client) || rdzv_thread_is_interrupted())
        return rdzv_fail(RDZV_ERR_CANCELLED, "cancelled");
    return RDZV_OK;
}

enum rdzv_status rdzv_should_stop(struct rdzv_comm *comm)
{
    if (rdzv_comm_has_failed(comm))
        return rdzv_comm_health(comm);
    if (rdzv_check_cancelled(comm->client) != RDZV_OK)
        return RDZV_ERR_CANCELLED;

    uint64_t deadline = rdzv_comm_deadline(comm), now = rdzv_client_now(comm->client);
    if (rdzv_comm_spans_nodes(comm))
        report_long_wait(comm, now);
    if (now < deadline)
        return RDZV_OK;

    return rdzv_fail(RDZV_ERR_TIMEOUT, "timed out after %s",
                     RDZV_DURATION(deadline - comm->waiting_since_ms));
}

uint64_t rdzv_grace_until(struct rdzv_client *client, uint64_t grace_ms, uint64_t deadline_ms)
{
    uint64_t until = rdzv_client_now(client) + grace_ms;

    return MIN(until, rdzv_after(deadline_ms, GRACE_OVERRUN_MS));
}

enum rdzv_status rdzv_prefer_loss(struct rdzv_group *group, uint64_t deadline_ms,
                                  enum rdzv_status status)
{
    struct rdzv_client *client = rdzv_group_client(group);
    uint64_t until = rdzv_grace_until(client, RDZV_LOSS_DETECTION_MS, deadline_ms);
    const struct rdzv_failure failure = *rdzv_thread_failure();

    for (unsigned turn = 0; rdzv_client_now(client) < until && !rdzv_thread_is_interrupted();
         rdzv_back_off(&turn)) {
        enum rdzv_status announced = rdzv_group_status(group);

        if (announced != RDZV_OK)
            return announced;
    }
    rdzv_set_failure(&failure);
    return status;
}

void rdzv_comm_record_own_failure(struct rdzv_comm *comm, enum rdzv_status status,
                                  const char *reason)
{
    char escaped[RDZV_ERRMSG_MAX / 2];

    rdzv_set_errmsg("rank %d %s: %s", comm->rank,
                    status == RDZV_ERR_ABORTED ? "aborted the communicator" : "has failed",
                    rdzv_escape(escaped, sizeof(escaped), rdzv_str(reason)));
    rdzv_comm_blame(comm, status, comm->rank);

    struct rdzv_failure failure = *rdzv_thread_failure();
    rdzv_escape(failure.reason, sizeof(failure.reason), rdzv_str(reason));
    rdzv_comm_record_failure(comm, status, &failure);
}

enum rdzv_status rdzv_comm_abort(struct rdzv_comm *comm, const char *reason)
{
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    if (status != RDZV_OK)
        return status;
    if (!reason)
        reason = "no reason given";
    rdzv_comm_record_own_failure(comm, RDZV_ERR_ABORTED, reason);
    if (rdzv_group_status(comm->group) == RDZV_OK)
        rdzv_group_fail(comm->group, RDZV_ERR_ABORTED, reason);
    rdzv_comm_tell(comm, RDZV_OK);
    return RDZV_OK;
}

enum rdzv_status rdzv_comm_status(struct rdzv_comm *comm)
{
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    return status == RDZV_OK ? rdzv_comm_tell(comm, rdzv_comm_health(comm)) : status;
}

enum rdzv_status rdzv_comm_on_failure(struct rdzv_comm *comm, rdzv_comm_failure_fn *callback,
                                      void *context)
{
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    if (status != RDZV_OK)
        return status;
    if (!comm->backend->streams)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED,
                         "a communicator on host memory has no failure callback: each call returns "
                         "its own failure, and rdzv_comm_status() tells between calls");
    comm->backend->streams->on_failure(comm, callback, context);
    return RDZV_OK;
}
