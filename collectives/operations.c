/* SPDX-License-Identifier: MIT */
/* The public collectives. Each describes its call in a struct rdzv_coll, and dispatches it. */
#include "collectives/arguments.h"
#include "collectives/core/backend.h"
#include "collectives/core/enter.h"
#include "collectives/core/failure.h"
#include "collectives/core/private.h"
#include "collectives/dispatch.h"
#include "collectives/node/agree.h"

static enum rdzv_status enter(struct rdzv_comm *comm, struct rdzv_coll *call)
{
    call->pattern = &rdzv_patterns[call->signature.op];
    return rdzv_comm_enter(comm, call->pattern->name);
}

/** Check, run and leave a call. Even with a bad @p status, the rank takes part to report it. */
static enum rdzv_status run(struct rdzv_comm *comm, struct rdzv_coll *call, enum rdzv_status status)
{
    if (status == RDZV_OK)
        status = rdzv_coll_check(comm, call);
    return rdzv_comm_leave(comm, rdzv_coll_run(comm, call, status));
}

/** A collective whose parts all have one size. */
static enum rdzv_status run_uniform(struct rdzv_comm *comm, enum rdzv_coll_op op, const void *send,
                                    void *recv, size_t count, enum rdzv_type type,
                                    enum rdzv_reduction reduction, int root,
                                    struct CUstream_st *stream)
{
    struct rdzv_coll call = {
        .signature = {.op = op, .count = count, .root = root, .type = type, .reduction = reduction},
        .send = send,
        .recv = recv,
        .stream = stream,
    };
    enum rdzv_status status = enter(comm, &call);

    if (status != RDZV_OK)
        return status;
    if (call.pattern->reduces && !rdzv_type_name(type))
        status = rdzv_fail(RDZV_ERR_INVALID, "unknown type %d", (int)type);
    else if (call.pattern->reduces && !rdzv_reduction_name(reduction))
        status = rdzv_fail(RDZV_ERR_INVALID, "unknown reduction %d", (int)reduction);
    return run(comm, &call, status);
}

/** A uniform collective that does not reduce, so that its type and reduction are unused. */
static enum rdzv_status move(struct rdzv_comm *comm, enum rdzv_coll_op op, const void *send,
                             void *recv, size_t size, int root, struct CUstream_st *stream)
{
    return run_uniform(comm, op, send, recv, size, RDZV_INT8, RDZV_SUM, root, stream);
}

enum rdzv_status rdzv_barrier(struct rdzv_comm *comm, struct CUstream_st *stream)
{
    return move(comm, RDZV_COLL_BARRIER, NULL, NULL, 0, 0, stream);
}

enum rdzv_status rdzv_broadcast(struct rdzv_comm *comm, const void *send, void *recv, size_t size,
                                int root, struct CUstream_st *stream)
{
    return move(comm, RDZV_COLL_BROADCAST, send, recv, size, root, stream);
}

enum rdzv_status rdzv_scatter(struct rdzv_comm *comm, const void *send, void *recv, size_t size,
                              int root, struct CUstream_st *stream)
{
    return move(comm, RDZV_COLL_SCATTER, send, recv, size, root, stream);
}

enum rdzv_status rdzv_gather(struct rdzv_comm *comm, const void *send, void *recv, size_t size,
                             int root, struct CUstream_st *stream)
{
    return move(comm, RDZV_COLL_GATHER, send, recv, size, root, stream);
}

enum rdzv_status rdzv_all_gather(struct rdzv_comm *comm, const void *send, void *recv, size_t size,
                                 struct CUstream_st *stream)
{
    return move(comm, RDZV_COLL_ALL_GATHER, send, recv, size, 0, stream);
}

enum rdzv_status rdzv_all_to_all(struct rdzv_comm *comm, const void *send, void *recv, size_t size,
                                 struct CUstream_st *stream)
{
    return move(comm, RDZV_COLL_ALL_TO_ALL, send, recv, size, 0, stream);
}

/** Give the call two tables of empty parts, and return them: those sent, then those received. */
static struct rdzv_part *empty_tables(struct rdzv_comm *comm, struct rdzv_coll *call)
{
    memset(comm->parts, 0, 2 * (size_t)comm->size * sizeof(*comm->parts));
    call->sends = comm->parts;
    call->recvs = comm->parts + comm->size;
    return comm->parts;
}

static enum rdzv_status fill_parts(struct rdzv_part *parts, int count, const char *name,
                                   const size_t *sizes, const size_t *offsets)
{
    size_t end = 0;

    if (!sizes)
        return rdzv_fail(RDZV_ERR_INVALID, "%s_sizes is NULL", name);
    for (int rank = 0; rank < count; rank++) {
        if (sizes[rank] == 0)
            continue;
        parts[rank] = (struct rdzv_part){offsets ? offsets[rank] : end, sizes[rank]};
        if (__builtin_add_overflow(parts[rank].offset, sizes[rank], &end))
            return rdzv_fail(RDZV_ERR_INVALID, "%s_sizes[%d] overflows: %zu bytes at offset %zu",
                             name, rank, sizes[rank], parts[rank].offset);
    }
    return RDZV_OK;
}

enum rdzv_status rdzv_all_to_allv(struct rdzv_comm *comm, const void *send,
                                  const size_t *send_sizes, const size_t *send_offsets, void *recv,
                                  const size_t *recv_sizes, const size_t *recv_offsets,
                                  struct CUstream_st *stream)
{
    struct rdzv_coll call = {
        .signature = {.op = RDZV_COLL_ALL_TO_ALLV}, .send = send, .recv = recv, .stream = stream};
    enum rdzv_status status = enter(comm, &call);

    if (status != RDZV_OK)
        return status;

    struct rdzv_part *sends = empty_tables(comm, &call), *recvs = sends + comm->size;
    status = fill_parts(sends, comm->size, "send", send_sizes, send_offsets);
    if (status == RDZV_OK)
        status = fill_parts(recvs, comm->size, "recv", recv_sizes, recv_offsets);
    return run(comm, &call, status);
}

static enum rdzv_status fill_permute_parts(struct rdzv_comm *comm, struct rdzv_coll *call,
                                           const int *targets)
{
    struct rdzv_part *sends = empty_tables(comm, call), *recvs = sends + comm->size;
    struct rdzv_part *taken = recvs + comm->size; /* By target: {its sender, 1} once taken. */
    uint32_t digest = 2166136261U;                /* FNV-1a, a word at a time. */

    if (!targets)
        return rdzv_fail(RDZV_ERR_INVALID, "targets is NULL");
    memset(taken, 0, (size_t)comm->size * sizeof(*taken));

    for (int from = 0; from < comm->size; from++) {
        int to = targets[from];

        digest = (digest ^ (uint32_t)to) * 16777619U;
        if (to == RDZV_NO_PEER)
            continue;
        if (rdzv_comm_check_rank(comm, "a target", to) != RDZV_OK)
            return RDZV_ERR_INVALID;
        if (taken[to].size > 0)
            return rdzv_fail(RDZV_ERR_INVALID, "ranks %zu and %d both have the target %d",
                             taken[to].offset, from, to);
        taken[to] = (struct rdzv_part){(size_t)from, 1};
        if (from == comm->rank)
            sends[to].size = call->signature.count;
        if (to == comm->rank)
            recvs[from].size = call->signature.count;
    }
    call->signature.subject = digest;
    return RDZV_OK;
}

enum rdzv_status rdzv_permute(struct rdzv_comm *comm, const void *send, void *recv, size_t size,
                              const int *targets, struct CUstream_st *stream)
{
    struct rdzv_coll call = {
        .signature = {.op = RDZV_COLL_PERMUTE, .count = size},
        .send = send,
        .recv = recv,
        .stream = stream,
    };
    enum rdzv_status status = enter(comm, &call);

    return status == RDZV_OK ? run(comm, &call, fill_permute_parts(comm, &call, targets)) : status;
}

static enum rdzv_status fill_one_part(const struct rdzv_comm *comm, struct rdzv_part *parts,
                                      const char *name, int rank, size_t size)
{
    if (rank == RDZV_NO_PEER)
        return RDZV_OK;

    enum rdzv_status status = rdzv_comm_check_rank(comm, name, rank);
    if (status == RDZV_OK)
        parts[rank].size = size;
    return status;
}

enum rdzv_status rdzv_sendrecv(struct rdzv_comm *comm, const void *send, size_t send_size, int to,
                               void *recv, size_t recv_size, int from, struct CUstream_st *stream)
{
    struct rdzv_coll call = {
        .signature = {.op = RDZV_COLL_SENDRECV}, .send = send, .recv = recv, .stream = stream};
    enum rdzv_status status = enter(comm, &call);

    if (status != RDZV_OK)
        return status;

    struct rdzv_part *sends = empty_tables(comm, &call), *recvs = sends + comm->size;
    status = fill_one_part(comm, sends, "the rank to send to", to, send_size);
    if (status == RDZV_OK)
        status = fill_one_part(comm, recvs, "the rank to receive from", from, recv_size);
    return run(comm, &call, status);
}

enum rdzv_status rdzv_all_reduce(struct rdzv_comm *comm, const void *send, void *recv, size_t count,
                                 enum rdzv_type type, enum rdzv_reduction reduction,
                                 struct CUstream_st *stream)
{
    return run_uniform(comm, RDZV_COLL_ALL_REDUCE, send, recv, count, type, reduction, 0, stream);
}

enum rdzv_status rdzv_reduce(struct rdzv_comm *comm, const void *send, void *recv, size_t count,
                             enum rdzv_type type, enum rdzv_reduction reduction, int root,
                             struct CUstream_st *stream)
{
    return run_uniform(comm, RDZV_COLL_REDUCE, send, recv, count, type, reduction, root, stream);
}

enum rdzv_status rdzv_reduce_scatter(struct rdzv_comm *comm, const void *send, void *recv,
                                     size_t count, enum rdzv_type type,
                                     enum rdzv_reduction reduction, struct CUstream_st *stream)
{
    return run_uniform(comm, RDZV_COLL_REDUCE_SCATTER, send, recv, count, type, reduction, 0,
                       stream);
}

enum rdzv_status rdzv_comm_refuse(struct rdzv_comm *comm, const char *operation, const char *reason)
{
    struct rdzv_coll call = {0};

    while (strcmp(rdzv_patterns[call.signature.op].name, operation) != 0) {
        if (++call.signature.op == RDZV_COLL_COUNT)
            return rdzv_fail(RDZV_ERR_INVALID, "no collective is named \"%s\"", operation);
    }

    enum rdzv_status status = enter(comm, &call);
    if (status != RDZV_OK)
        return status;
    status = rdzv_fail(RDZV_ERR_INVALID, "%s", reason);
    return rdzv_comm_leave(comm, rdzv_agree_everywhere(comm, &call.signature, NULL, status));
}

bool rdzv_comm_advance_mark(struct rdzv_comm *comm, struct CUstream_st *stream)
{
    return !comm->backend->streams || comm->backend->streams->advance_mark(comm, stream);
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
    if (!backend->streams)
        return backend->check_stream(comm, stream, &capturing);

    rdzv_comm_set_operation(comm, "rdzv_comm_wait", timeout_ms);
    status = backend->bind(comm);
    if (status != RDZV_OK)
        return rdzv_comm_tell(comm, rdzv_comm_fail(comm, status));
    status = backend->check_stream(comm, stream, &capturing);
    if (status == RDZV_OK && capturing)
        status = rdzv_fail(RDZV_ERR_INVALID, "cannot wait for a stream that is being captured");
    if (status == RDZV_OK)
        status = backend->streams->drain(comm, &stream);
    backend->unbind(comm);
    return rdzv_comm_tell(comm, status);
}
