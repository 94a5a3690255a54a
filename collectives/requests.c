/* SPDX-License-Identifier: MIT */
/* The public calls for tagged messages: posting requests, and waiting for them. */
#include <stdlib.h>

#include "collectives/core/backend.h"
#include "collectives/core/failure.h"
#include "collectives/node/p2p.h"
#include "collectives/node/wait.h"
#include "common/clock.h"
#include "common/wire.h"

static enum rdzv_status check_buffer(struct rdzv_comm *comm, const struct rdzv_recv_buffer *buffer)
{
    if (buffer->capacity == 0)
        return RDZV_OK;
    if (!buffer->data)
        return rdzv_fail(RDZV_ERR_INVALID, "the buffer for tag %d is NULL", buffer->tag);
    if (buffer->capacity > PTRDIFF_MAX)
        return rdzv_fail(RDZV_ERR_INVALID, "the size for tag %d overflows: %zu bytes", buffer->tag,
                         buffer->capacity);
    return comm->backend->check_buffer(comm, "buffer", buffer->data, buffer->capacity);
}

static enum rdzv_status check_post(struct rdzv_comm *comm, const struct rdzv_recv_buffer *buffers,
                                   size_t count, int rank)
{
    enum rdzv_status status = rdzv_comm_status(comm);

    if (status != RDZV_OK)
        return status;
    if (!comm->p2p)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "tagged messages are for host memory: on CUDA use "
                                               "rdzv_sendrecv(), which is ordered on a stream");
    if (!buffers || count < 1 || count > RDZV_RECV_BUFFERS_MAX)
        return rdzv_fail(RDZV_ERR_INVALID, "a request takes 1 to %d buffers, not %zu",
                         RDZV_RECV_BUFFERS_MAX, buffers ? count : 0);

    status = rdzv_comm_check_rank(comm, "the other rank", rank);
    for (size_t i = 0; i < count && status == RDZV_OK; i++)
        status = check_buffer(comm, &buffers[i]);
    return status;
}

static void count_event(struct rdzv_comm *comm)
{
    _Atomic uint64_t *events = &comm->counter->message_events;

    atomic_store_explicit(events, atomic_load_explicit(events, memory_order_relaxed) + 1,
                          memory_order_relaxed);
}

static enum rdzv_status post(struct rdzv_comm *comm, bool sends,
                             const struct rdzv_recv_buffer *buffers, size_t count, int rank,
                             struct rdzv_request **out)
{
    if (!out)
        return rdzv_fail(RDZV_ERR_INVALID, "request is NULL");
    *out = NULL;

    enum rdzv_status status = check_post(comm, buffers, count, rank);
    if (status != RDZV_OK)
        return status;

    struct rdzv_request *request = malloc(sizeof(*request) + count * sizeof(struct rdzv_message));
    if (!request)
        return rdzv_fail_nomem("a request");
    *request = (struct rdzv_request){
        .comm = comm,
        .rank = rank,
        .local_rank = rdzv_local_rank_of(comm, rank),
        .sends = sends,
        .count = count,
    };
    for (size_t i = 0; i < count; i++)
        request->messages[i] = (struct rdzv_message){
            .data = buffers[i].data,
            .size = sends ? buffers[i].capacity : 0,
            .capacity = buffers[i].capacity,
            .tag = buffers[i].tag,
        };

    bool moved = false;
    rdzv_comm_lock(comm);
    rdzv_comm_set_operation(comm, sends ? "a send" : "a receive", RDZV_DEFAULT_TIMEOUT);
    count_event(comm);
    rdzv_p2p_post(request);
    status = rdzv_progress(comm, &moved);
    if (status == RDZV_OK)
        *out = request;
    else
        rdzv_p2p_retire(request);
    rdzv_comm_unlock(comm);
    return status;
}

enum rdzv_status rdzv_isend(struct rdzv_comm *comm, const void *data, size_t size, int to, int tag,
                            struct rdzv_request **request)
{
    struct rdzv_recv_buffer message = {(void *)data, size, tag};

    return post(comm, true, &message, 1, to, request);
}

enum rdzv_status rdzv_irecv(struct rdzv_comm *comm, void *data, size_t capacity, int from, int tag,
                            struct rdzv_request **request)
{
    struct rdzv_recv_buffer buffer = {data, capacity, tag};

    return post(comm, false, &buffer, 1, from, request);
}

enum rdzv_status rdzv_irecv_grouped(struct rdzv_comm *comm, const struct rdzv_recv_buffer *buffers,
                                    size_t count, int from, struct rdzv_request **request)
{
    return post(comm, false, buffers, count, from, request);
}

static bool is_finished(const struct rdzv_comm *comm, void *context)
{
    const struct rdzv_request *request = context;

    (void)comm;
    return request->unfinished == 0;
}

static enum rdzv_status check_peer_is_present(struct rdzv_comm *comm, void *context)
{
    const struct rdzv_request *request = context;

    if (request->local_rank < 0) {
        enum rdzv_status status = comm->host_net->check(comm, request->rank);

        return status == RDZV_OK ? status : rdzv_comm_fail(comm, status);
    }

    /* Check gone before the inbox: a peer's last packets may still finish the request. */
    if (!atomic_load(&comm->locals[request->local_rank].slot->gone) || rdzv_p2p_in_transit(comm))
        return RDZV_OK;
    return rdzv_comm_fail(comm, rdzv_fail_for_leaver(comm, request->rank));
}

/** Prefix the calling thread's error message with the request's peer and tag. Returns @p status. */
static enum rdzv_status describe(const struct rdzv_request *request, int tag,
                                 enum rdzv_status status)
{
    return rdzv_fail_reworded(status, "%s rank %d with tag %d: %s",
                              request->sends ? "send to" : "receive from", request->rank, tag,
                              rdzv_errmsg());
}

static enum rdzv_status outcome(const struct rdzv_request *request, size_t *sizes)
{
    enum rdzv_status status = RDZV_OK;

    for (size_t i = 0; i < request->count; i++) {
        const struct rdzv_message *message = &request->messages[i];

        if (sizes)
            sizes[i] = message->size;
        if (message->size > message->capacity && status == RDZV_OK) {
            rdzv_set_errmsg("the message has %zu bytes, but its buffer holds %zu", message->size,
                            message->capacity);
            status = describe(request, message->tag, RDZV_ERR_TOO_LONG);
        }
    }
    return status;
}

/** Free the request if it has finished or the communicator has failed. @p status is the wait's. */
static enum rdzv_status complete_request(struct rdzv_request **handle, enum rdzv_status status,
                                         size_t *sizes)
{
    struct rdzv_request *request = *handle;
    bool failed = rdzv_comm_has_failed(request->comm);

    /* A sender that saw the failure may have reused its window, so the data may be garbage. */
    if (failed)
        status = rdzv_comm_failure(request->comm);
    if (status != RDZV_OK)
        status = describe(request, request->messages[0].tag, status);
    if (!failed && request->unfinished > 0)
        return status;

    if (!failed)
        status = outcome(request, sizes);
    count_event(request->comm);
    rdzv_p2p_retire(request);
    *handle = NULL;
    return status;
}

static enum rdzv_status check_handle(struct rdzv_request **request)
{
    if (!request)
        return rdzv_fail(RDZV_ERR_INVALID, "request is NULL");
    return *request ? rdzv_comm_check_handle((*request)->comm) : RDZV_OK;
}

enum rdzv_status rdzv_request_test(struct rdzv_request **request, size_t *sizes)
{
    enum rdzv_status status = check_handle(request);
    bool moved = false;

    if (status != RDZV_OK || !*request)
        return status;

    struct rdzv_comm *comm = (*request)->comm;
    rdzv_comm_lock(comm);
    status = rdzv_progress(comm, &moved);
    if (status == RDZV_OK && (*request)->unfinished > 0)
        status = check_peer_is_present(comm, *request);
    status = complete_request(request, status, sizes);
    rdzv_comm_unlock(comm);
    return status;
}

/* Heartbeats tell the daemon of the wait. It counts from the first try, if the caller retries. */
static enum rdzv_status await_request(struct rdzv_request *request)
{
    const struct rdzv_condition finished = {is_finished, check_peer_is_present, request};
    struct rdzv_call_counter *counter = request->comm->counter;

    if (!request->awaited_since_ms)
        request->awaited_since_ms = rdzv_coarse_now_ms();
    atomic_store_explicit(&counter->message_peer, (uint32_t)request->rank, memory_order_relaxed);
    atomic_store_explicit(&counter->message_tag, request->messages[0].tag, memory_order_relaxed);
    atomic_store_explicit(&counter->message_since_ms, request->awaited_since_ms,
                          memory_order_relaxed);
    atomic_store_explicit(&counter->message_direction,
                          request->sends ? RDZV_MESSAGE_SEND : RDZV_MESSAGE_RECEIVE,
                          memory_order_release);

    enum rdzv_status status = rdzv_await(request->comm, &finished);
    atomic_store_explicit(&counter->message_direction, RDZV_NO_MESSAGE, memory_order_relaxed);
    return status;
}

enum rdzv_status rdzv_request_wait(struct rdzv_request **request, int64_t timeout_ms, size_t *sizes)
{
    enum rdzv_status status = check_handle(request);

    if (status == RDZV_OK)
        status = rdzv_check_timeout(timeout_ms);
    if (status != RDZV_OK || !*request)
        return status;

    struct rdzv_comm *comm = (*request)->comm;
    rdzv_comm_lock(comm);
    rdzv_comm_set_operation(comm, "rdzv_request_wait", timeout_ms);
    if ((*request)->unfinished > 0)
        status = await_request(*request);
    status = complete_request(request, status, sizes);
    rdzv_comm_unlock(comm);
    return status;
}
