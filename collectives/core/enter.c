/* SPDX-License-Identifier: MIT */
/* What surrounds every call on a communicator: checks, numbering, the deadline and the detail. */
#include <inttypes.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/core/process.h"
#include "common/clock.h"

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

void rdzv_comm_set_activity(struct rdzv_comm *comm, const char *activity, int64_t timeout_ms)
{
    comm->activity = activity;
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
    /* A call whose peers are on time never has to read the clock. */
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

static void count_entry(struct rdzv_comm *comm, const char *name)
{
    struct rdzv_call_counter *counter = comm->counter;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    atomic_store_explicit(&counter->call, name, memory_order_relaxed);
    atomic_store_explicit(&counter->entered_at_ms,
                          (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000,
                          memory_order_relaxed);
    atomic_store_explicit(&counter->entered, ++comm->call_number, memory_order_release);
}

static enum rdzv_status finish(struct rdzv_comm *comm, enum rdzv_status status)
{
    /* Other nodes cannot know that this one refused the call, and would wait for it. */
    if (status != RDZV_OK && rdzv_comm_spans_nodes(comm))
        status = rdzv_comm_fail(comm, status);
    status = rdzv_comm_tell(comm, status);
    if (status != RDZV_OK && rdzv_carrier_of(comm))
        rdzv_carrier_of(comm)->halt(comm);
    if (status != RDZV_OK)
        rdzv_reword("%s #%" PRIu64 ": %s", comm->activity, comm->call_number, rdzv_errmsg());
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
    rdzv_comm_set_activity(comm, name, RDZV_DEFAULT_TIMEOUT);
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

enum rdzv_status rdzv_comm_wait(struct rdzv_comm *comm, struct CUstream_st *stream,
                                int64_t timeout_ms)
{
    enum rdzv_status status = rdzv_comm_status(comm);
    bool capturing = false;

    if (status == RDZV_OK)
        status = rdzv_check_timeout(timeout_ms);
    if (status != RDZV_OK)
        return status;

    const struct rdzv_backend *backend = comm->backend;
    if (!backend->queue)
        return backend->check_stream(comm, stream, &capturing);

    rdzv_comm_set_activity(comm, "rdzv_comm_wait", timeout_ms);
    status = backend->bind(comm);
    if (status != RDZV_OK)
        return rdzv_comm_tell(comm, rdzv_comm_fail(comm, status));
    status = backend->check_stream(comm, stream, &capturing);
    if (status == RDZV_OK && capturing)
        status = rdzv_fail(RDZV_ERR_INVALID, "cannot wait for a stream that is being captured");
    if (status == RDZV_OK)
        status = backend->queue->drain(comm, &stream);
    backend->unbind(comm);
    return rdzv_comm_tell(comm, status);
}

enum rdzv_status rdzv_check_timeout(int64_t timeout_ms)
{
    if (timeout_ms < RDZV_FOREVER)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the timeout is %" PRId64 ": give milliseconds, or RDZV_FOREVER",
                         timeout_ms);
    return RDZV_OK;
}
