/* SPDX-License-Identifier: MIT */
/* The operations: checks each call, gathers it into its group, and launches groups as kernels. */
#include "tests/gpu/double/nccl/comm.h"

#include "tests/lib/random.h"

#include <stdlib.h>

enum {
    MAX_GROUP_COMMS = 8,
    DEFERRAL_ODDS = 4
};

#define SINCE_2_28 .since = NCCL_VERSION(2, 28, 3)

const struct shape shapes[] = {
    [ALL_REDUCE] = {.name = "ncclAllReduce", .reduces = true},
    [REDUCE] = {.name = "ncclReduce", .flow = TO_ROOT, .reduces = true},
    [REDUCE_SCATTER] = {.name = "ncclReduceScatter", .send_has_shares = true, .reduces = true},
    [ALL_GATHER] = {.name = "ncclAllGather", .recv_has_shares = true},
    [BROADCAST] = {.name = "ncclBroadcast", .flow = FROM_ROOT},
    [ALL_TO_ALL] = {"ncclAlltoAll", SINCE_2_28, .send_has_shares = true, .recv_has_shares = true},
    [GATHER] = {"ncclGather", SINCE_2_28, .flow = TO_ROOT, .recv_has_shares = true},
    [SCATTER] = {"ncclScatter", SINCE_2_28, .flow = FROM_ROOT, .send_has_shares = true},
    [SEND] = {.name = "ncclSend"},
    [RECV] = {.name = "ncclRecv"},
};

/* nccl.h declares these with (), which in C is not a prototype. */
/* NOLINTBEGIN(readability-redundant-declaration): -Wmissing-prototypes needs them */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
/* NOLINTEND(readability-redundant-declaration) */

static _Thread_local struct group {
    int depth;
    ncclResult_t result; /* the first error, which cancels the whole group */
    struct batch *batches[MAX_GROUP_COMMS];
} group;

void refuse_in_group(const char *call)
{
    if (group.depth > 0)
        double_fatal(call, "the double does not have this call inside a group");
}

static ncclResult_t step_launch(ncclComm_t comm)
{
    struct batch *batch = comm->batch;
    struct span *spans = double_allocate(2 * batch->count * sizeof(*spans));
    struct kernel kernel = {
        .call = shapes[batch->calls[0].label.operation].name,
        .run = batch_run,
        .data = batch,
        .spans = spans,
        .graphs = &comm->graphs,
    };

    for (size_t i = 0; i < batch->count; i++) {
        spans[kernel.span_count++] = batch->calls[i].send;
        spans[kernel.span_count++] = batch->calls[i].recv;
    }
    comm->batch = NULL;
    CUresult status =
        double_launch(comm->binding.context, batch->stream, &kernel, &comm->last_kernel);
    free(spans);
    return status ? fail(ncclUnhandledCudaError, "CUDA error %d", status) : ncclSuccess;
}

static ncclResult_t launch(struct batch *batch)
{
    ncclComm_t comm = batch->comm;
    ncclResult_t result = comm_enter("ncclGroupEnd", comm);

    if (result != ncclSuccess) {
        free(batch);
        return comm_leave(comm, result);
    }

    bool is_slow = comm->launches++ == 0 || random_below(&comm->random, DEFERRAL_ODDS) == 0;
    comm->batch = batch;
    return comm_leave(comm, is_slow ? comm_start(comm, step_launch) : step_launch(comm));
}

ncclResult_t ncclGroupStart(void)
{
    group.depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void)
{
    if (group.depth == 0)
        return fail(ncclInvalidUsage, "ncclGroupEnd without ncclGroupStart");
    if (--group.depth > 0)
        return ncclSuccess;

    ncclResult_t result = group.result;
    for (int i = 0; i < MAX_GROUP_COMMS && group.batches[i]; i++) {
        if (result != ncclSuccess && result != ncclInProgress) {
            free(group.batches[i]);
            continue;
        }

        ncclResult_t launched = launch(group.batches[i]);
        if (launched != ncclSuccess)
            result = launched;
    }
    group = (struct group){0};
    return result;
}

static void add_to_group(ncclComm_t comm, CUstream stream, const struct call *call)
{
    const char *name = shapes[call->label.operation].name;
    int slot = 0;

    if (!comm->blocking && stream == CU_STREAM_PER_THREAD)
        double_fatal(name, "a non-blocking communicator launches from a thread of its own, whose "
                           "per-thread stream is not the caller's");
    while (slot < MAX_GROUP_COMMS && group.batches[slot] && group.batches[slot]->comm != comm)
        slot++;
    if (slot == MAX_GROUP_COMMS)
        double_fatal(name, "the double has room for %d communicators in a group", slot);

    struct batch *batch = group.batches[slot];
    size_t count = batch ? batch->count : 0;
    if (batch && batch->stream != stream)
        double_fatal(name, "in the double, a group has one stream for each communicator");

    batch = realloc(batch, sizeof(*batch) + (count + 1) * sizeof(*call));
    if (!batch)
        double_fatal(name, "out of memory");
    *batch = (struct batch){comm, stream, count + 1};
    batch->calls[count] = *call;
    group.batches[slot] = batch;
}

static ncclResult_t check_label(ncclComm_t comm, const struct label *label)
{
    size_t size = type_size(label->type);

    if (comm->finalized)
        double_fatal(shapes[label->operation].name, "the communicator was already finalized");
    if (size == 0 || label->reduction > ncclAvg)
        return fail(ncclInvalidArgument, "type %d, reduction %d", label->type, label->reduction);
    if (label->root < 0 || label->root >= comm->size)
        return fail(ncclInvalidArgument, "no rank %d among %d", label->root, comm->size);
    if (label->count > SIZE_MAX / size / MAX_RANKS)
        double_fatal(shapes[label->operation].name, "a count of %zu overflows", label->count);
    return ncclSuccess;
}

/** Buffers may overlap only in place: the smaller is this rank's share of the larger. */
static void check_overlap(ncclComm_t comm, const struct call *call, size_t share)
{
    const struct shape *shape = &shapes[call->label.operation];
    uintptr_t send = (uintptr_t)call->send.bytes;
    uintptr_t recv = (uintptr_t)call->recv.bytes;
    size_t own = comm->rank * share;

    if (send >= recv + call->recv.size || recv >= send + call->send.size)
        return;
    if (call->label.operation == ALL_TO_ALL ||
        send + (shape->send_has_shares ? own : 0) != recv + (shape->recv_has_shares ? own : 0))
        double_fatal(shape->name, "the buffers overlap, and not in place");
}

static struct call resolve(ncclComm_t comm, const struct label *label, const void *send, void *recv)
{
    const struct shape *shape = &shapes[label->operation];
    CUcontext context = comm->binding.context;
    size_t share = label->count * type_size(label->type);
    size_t whole = share * comm->size;
    bool is_root = comm->rank == label->root;
    struct call call = {.label = *label};

    if (label->operation != RECV && (shape->flow != FROM_ROOT || is_root))
        call.send =
            double_resolve(shape->name, context, send, shape->send_has_shares ? whole : share);
    if (label->operation != SEND && (shape->flow != TO_ROOT || is_root))
        call.recv =
            double_resolve(shape->name, context, recv, shape->recv_has_shares ? whole : share);
    check_overlap(comm, &call, share);
    return call;
}

/** A call on its own is a group of one. */
static ncclResult_t enqueue(ncclComm_t comm, CUstream stream, const void *send, void *recv,
                            struct label label)
{
    const struct shape *shape = &shapes[label.operation];

    require_version(shape->name, shape->since);
    ncclGroupStart();
    ncclResult_t result = comm_enter(shape->name, comm);
    if (result == ncclSuccess)
        result = check_label(comm, &label);
    if (result == ncclSuccess && (label.count > 0 || label.operation >= SEND)) {
        struct call call = resolve(comm, &label, send, recv);

        add_to_group(comm, stream, &call);
    }
    if (comm_leave(comm, result) != ncclSuccess && group.result == ncclSuccess)
        group.result = result;

    ncclResult_t launched = ncclGroupEnd();
    return result == ncclSuccess ? launched : result;
}

ncclResult_t ncclAllReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){ALL_REDUCE, type, op, 0, count});
}

ncclResult_t ncclReduce(const void *send, void *recv, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){REDUCE, type, op, root, count});
}

ncclResult_t ncclReduceScatter(const void *send, void *recv, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){REDUCE_SCATTER, type, op, 0, count});
}

ncclResult_t ncclAllGather(const void *send, void *recv, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){ALL_GATHER, type, 0, 0, count});
}

ncclResult_t ncclBroadcast(const void *send, void *recv, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){BROADCAST, type, 0, root, count});
}

#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 28, 3)
ncclResult_t ncclAlltoAll(const void *send, void *recv, size_t count, ncclDataType_t type,
                          ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){ALL_TO_ALL, type, 0, 0, count});
}

ncclResult_t ncclGather(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                        ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){GATHER, type, 0, root, count});
}

ncclResult_t ncclScatter(const void *send, void *recv, size_t count, ncclDataType_t type, int root,
                         ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, recv, (struct label){SCATTER, type, 0, root, count});
}
#endif

ncclResult_t ncclSend(const void *send, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream)
{
    return enqueue(comm, stream, send, NULL, (struct label){SEND, type, 0, peer, count});
}

ncclResult_t ncclRecv(void *recv, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream)
{
    return enqueue(comm, stream, NULL, recv, (struct label){RECV, type, 0, peer, count});
}
