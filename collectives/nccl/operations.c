/* SPDX-License-Identifier: MIT */
/* Uses NCCL's own collective where the loaded version has one, and sends and receives otherwise. */
#include "collectives/nccl/operations.h"

#include <assert.h>

#include "collectives/node/staging.h"

static_assert((int)RDZV_INT8 == ncclInt8 && (int)RDZV_UINT8 == ncclUint8 &&
                  (int)RDZV_INT32 == ncclInt32 && (int)RDZV_UINT32 == ncclUint32 &&
                  (int)RDZV_INT64 == ncclInt64 && (int)RDZV_UINT64 == ncclUint64 &&
                  (int)RDZV_FLOAT16 == ncclFloat16 && (int)RDZV_FLOAT32 == ncclFloat32 &&
                  (int)RDZV_FLOAT64 == ncclFloat64 && (int)RDZV_BFLOAT16 == ncclBfloat16,
              "types are numbered as in NCCL");
static_assert((int)RDZV_SUM == ncclSum && (int)RDZV_PROD == ncclProd && (int)RDZV_MAX == ncclMax &&
                  (int)RDZV_MIN == ncclMin && (int)RDZV_AVG == ncclAvg,
              "reductions are numbered as in NCCL");

static bool is_error(ncclResult_t result)
{
    return result != ncclSuccess && result != ncclInProgress;
}

static ncclResult_t exchange_with(const struct rdzv_comm *comm, ncclComm_t nccl,
                                  const struct rdzv_coll *call, int rank)
{
    struct rdzv_part sent = rdzv_coll_sent(call, comm->rank, rank);
    struct rdzv_part received = rdzv_coll_received(call, rank, comm->rank);
    ncclResult_t result = ncclSuccess;

    if (rank == comm->rank && sent.size > 0 &&
        call->send + sent.offset == call->recv + received.offset)
        return ncclSuccess;
    if (sent.size > 0)
        result = rdzv_nccl.ncclSend(call->send + sent.offset, sent.size, ncclUint8, rank, nccl,
                                    call->stream);
    if (received.size > 0 && !is_error(result))
        result = rdzv_nccl.ncclRecv(call->recv + received.offset, received.size, ncclUint8, rank,
                                    nccl, call->stream);
    return result;
}

static ncclResult_t exchange(const struct rdzv_comm *comm, ncclComm_t nccl,
                             const struct rdzv_coll *call, bool remote_only)
{
    ncclResult_t result = rdzv_nccl.ncclGroupStart();

    if (is_error(result))
        return result;
    for (int rank = 0; rank < comm->size && !is_error(result); rank++) {
        if (!remote_only || rdzv_local_rank_of(comm, rank) < 0)
            result = exchange_with(comm, nccl, call, rank);
    }

    /* End the group after an error too, or the thread's next NCCL call would join it. */
    ncclResult_t ended = rdzv_nccl.ncclGroupEnd();
    return is_error(result) ? result : ended;
}

/** NCCL has no barrier, but no rank finishes a reduction before all have started it. */
static ncclResult_t barrier(const struct rdzv_comm *comm, ncclComm_t nccl, cudaStream_t stream)
{
    char *scratch = rdzv_staging_scratch(comm);

    return rdzv_nccl.ncclAllReduce(scratch, scratch, 1, ncclUint8, ncclMax, nccl, stream);
}

ncclResult_t rdzv_nccl_enqueue(struct rdzv_comm *comm, ncclComm_t nccl,
                               const struct rdzv_coll *call, bool remote_only)
{
    const struct rdzv_nccl_calls *lib = &rdzv_nccl;
    const void *send = call->send;
    void *recv = call->recv;
    size_t count = call->signature.count;
    ncclDataType_t type = (ncclDataType_t)call->signature.type;
    ncclRedOp_t op = (ncclRedOp_t)call->signature.reduction;
    int root = call->signature.root;
    cudaStream_t stream = call->stream;

    if (call->signature.op == RDZV_COLL_BARRIER)
        return barrier(comm, nccl, stream);
    if (count == 0 && !call->pattern->variable_size)
        return ncclSuccess;

    switch (call->signature.op) {
    case RDZV_COLL_ALL_REDUCE:
        return lib->ncclAllReduce(send, recv, count, type, op, nccl, stream);
    case RDZV_COLL_REDUCE:
        return lib->ncclReduce(send, recv, count, type, op, root, nccl, stream);
    case RDZV_COLL_REDUCE_SCATTER:
        return lib->ncclReduceScatter(send, recv, count, type, op, nccl, stream);
    case RDZV_COLL_BROADCAST:
        return lib->ncclBroadcast(send, recv, count, ncclUint8, root, nccl, stream);
    case RDZV_COLL_ALL_GATHER:
        return lib->ncclAllGather(send, recv, count, ncclUint8, nccl, stream);
    case RDZV_COLL_SCATTER:
        if (lib->scatter)
            return lib->scatter(send, recv, count, ncclUint8, root, nccl, stream);
        break;
    case RDZV_COLL_GATHER:
        if (lib->gather)
            return lib->gather(send, recv, count, ncclUint8, root, nccl, stream);
        break;
    case RDZV_COLL_ALL_TO_ALL:
        /* Nodes choose transports separately, and only ncclSend and ncclRecv match both choices. */
        if (lib->all_to_all && !rdzv_comm_spans_nodes(comm) && send != recv)
            return lib->all_to_all(send, recv, count, ncclUint8, nccl, stream);
        break;
    default:
        break;
    }
    return exchange(comm, nccl, call, remote_only);
}
