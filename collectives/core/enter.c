/* SPDX-License-Identifier: MIT */
/* Enters and leaves a collective: locks, counts the call for heartbeats, and reports errors. */
#include "collectives/core/enter.h"

#include <inttypes.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "common/clock.h"

static void count_entry(struct rdzv_comm *comm, const char *name)
{
    struct rdzv_call_counter *counter = comm->counter;

    atomic_store_explicit(&counter->call, name, memory_order_relaxed);
    atomic_store_explicit(&counter->entered_at_ms, rdzv_coarse_now_ms(), memory_order_relaxed);
    atomic_store_explicit(&counter->entered, ++comm->call_number, memory_order_release);
}

static enum rdzv_status finish(struct rdzv_comm *comm, enum rdzv_status status)
{
    /* Other nodes would wait for a call that this node has refused, so fail the communicator. */
    if (status != RDZV_OK && rdzv_comm_spans_nodes(comm))
        status = rdzv_comm_fail(comm, status);
    status = rdzv_comm_tell(comm, status);
    if (status != RDZV_OK && comm->host_net)
        comm->host_net->halt(comm);
    if (status != RDZV_OK)
        rdzv_reword("%s #%" PRIu64 ": %s", comm->operation, comm->call_number, rdzv_errmsg());
    comm->in_call = false;
    atomic_store_explicit(&comm->counter->finished, comm->call_number, memory_order_release);
    rdzv_comm_unlock(comm);
    return status;
}

enum rdzv_status rdzv_comm_enter(struct rdzv_comm *comm, const char *name)
{
    enum rdzv_status status = rdzv_comm_check_handle(comm);

    if (status != RDZV_OK)
        return status;
    rdzv_comm_lock(comm);
    count_entry(comm, name);
    rdzv_comm_set_operation(comm, name, RDZV_DEFAULT_TIMEOUT);
    comm->in_call = true;

    status = rdzv_comm_health(comm);
    if (status == RDZV_OK && rdzv_client_is_cancelled(comm->client))
        status = rdzv_fail(RDZV_ERR_CANCELLED, "cancelled");
    if (status == RDZV_OK && comm->backend->bind)
        status = comm->backend->bind(comm);
    return status == RDZV_OK ? RDZV_OK : finish(comm, rdzv_comm_fail(comm, status));
}

enum rdzv_status rdzv_comm_leave(struct rdzv_comm *comm, enum rdzv_status status)
{
    if (comm->backend->unbind)
        comm->backend->unbind(comm);
    return finish(comm, status);
}
