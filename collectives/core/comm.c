/* SPDX-License-Identifier: MIT */
/* Checks a communicator's handle and ranks, and keeps the deadline of its current operation. */
#include "collectives/core/comm.h"

#include <inttypes.h>

#include "collectives/core/process.h"
#include "common/clock.h"
#include "common/error.h"

int rdzv_local_rank_of(const struct rdzv_comm *comm, int rank)
{
    int low = 0, high = comm->local_size - 1;

    while (low < high) {
        int middle = low + (high - low) / 2;

        if (comm->locals[middle].rank < rank)
            low = middle + 1;
        else
            high = middle;
    }
    return comm->locals[low].rank == rank ? low : -1;
}

enum rdzv_status rdzv_comm_check_handle(const struct rdzv_comm *comm)
{
    if (!comm)
        return rdzv_fail(RDZV_ERR_INVALID, "the communicator is NULL");
    if (!rdzv_process_is(comm->process))
        return rdzv_fail(RDZV_ERR_INVALID,
                         "a communicator does not survive fork(): make a new one");
    return RDZV_OK;
}

enum rdzv_status rdzv_comm_check_rank(const struct rdzv_comm *comm, const char *name, int rank)
{
    if (rank < 0 || rank >= comm->size)
        return rdzv_fail(RDZV_ERR_INVALID, "%s is %d, but the ranks are 0 to %d", name, rank,
                         comm->size - 1);
    return RDZV_OK;
}

enum rdzv_status rdzv_check_timeout(int64_t timeout_ms)
{
    if (timeout_ms < RDZV_FOREVER)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the timeout is %" PRId64 ": give milliseconds, or RDZV_FOREVER",
                         timeout_ms);
    return RDZV_OK;
}

void rdzv_comm_set_operation(struct rdzv_comm *comm, const char *operation, int64_t timeout_ms)
{
    comm->operation = operation;
    comm->given_timeout_ms =
        timeout_ms == RDZV_DEFAULT_TIMEOUT ? comm->options.timeout_ms : timeout_ms;
    comm->deadline_ms = 0;
}

void rdzv_comm_backdate(struct rdzv_comm *comm, uint64_t since_ms)
{
    comm->waiting_since_ms = since_ms;
    comm->reported_after_ms = 0;
    comm->deadline_ms =
        rdzv_after(since_ms, rdzv_client_timeout(comm->client, comm->given_timeout_ms));
}

uint64_t rdzv_comm_deadline(struct rdzv_comm *comm)
{
    /* The deadline is set lazily, so a call whose peers are on time does not compute one. */
    if (comm->deadline_ms == 0)
        rdzv_comm_backdate(comm, rdzv_client_now(comm->client));
    return comm->deadline_ms;
}

int64_t rdzv_timeout_until(struct rdzv_client *client, uint64_t deadline_ms)
{
    uint64_t remaining = deadline_ms - MIN(deadline_ms, rdzv_client_now(client));

    return remaining > INT64_MAX ? RDZV_FOREVER : (int64_t)MAX(remaining, 1);
}

int64_t rdzv_comm_time_left(struct rdzv_comm *comm)
{
    return rdzv_timeout_until(comm->client, rdzv_comm_deadline(comm));
}
