/* SPDX-License-Identifier: MIT */
/* Checks the caller's stream, puts a call's copies, signals and waits on it, and waits for it. */
#include "collectives/cuda/state.h"
#include "collectives/nccl/network.h"
#include "collectives/wait.h"

/** A dead peer's memory can fault, so its death may be the real cause of any error here. */
static enum rdzv_status fail(struct rdzv_comm *comm, enum rdzv_status status)
{
    if (comm->size > 1 && !rdzv_comm_has_failed(comm))
        status = rdzv_prefer_loss(comm->group, status);
    return rdzv_comm_fail(comm, status);
}

static enum rdzv_status check_stream_device(const struct rdzv_gpu *gpu, CUstream stream)
{
    CUcontext context = NULL;
    CUdevice device = gpu->device;
    enum rdzv_status status = RDZV_CUDA(cuStreamGetCtx, stream, &context);

    /* A green context is another context on the same GPU, so the devices are what is compared. */
    if (status != RDZV_OK || context == gpu->context)
        return status;
    status = RDZV_CUDA(cuCtxPushCurrent, context);
    if (status != RDZV_OK)
        return status;
    status = RDZV_CUDA(cuCtxGetDevice, &device);
    rdzv_gpu_pop();
    if (device != gpu->device)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the stream is on GPU %d, but the communicator is on GPU %d", device,
                         gpu->device);
    return status;
}

/** Whether the stream is to blame for an error. Any other is a fault of earlier work on the GPU. */
static bool is_misuse(CUresult result)
{
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_HANDLE ||
           result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

enum rdzv_status rdzv_cuda_check_stream(struct rdzv_comm *comm, struct CUstream_st *stream,
                                        bool *capturing)
{
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    CUresult result = rdzv_cuda.cuStreamIsCapturing(stream, &capture);
    enum rdzv_status status = rdzv_cuda_check(result, "cuStreamIsCapturing");

    *capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    if (is_misuse(result))
        return rdzv_fail(RDZV_ERR_INVALID, "the stream cannot be used: %s", rdzv_errmsg());
    if (status == RDZV_OK && !*capturing)
        status = check_stream_device(&rdzv_cuda_of(comm)->gpu, stream);
    return status == RDZV_ERR_GPU ? fail(comm, status) : status;
}

static void check_enqueued(struct rdzv_comm *comm, CUresult result, const char *call)
{
    if (result != CUDA_SUCCESS)
        fail(comm, rdzv_cuda_check(result, call));
}

/* Nothing is queued after a failure: an earlier wait may be missing, or its signal. */
#define ENQUEUE(comm, call, ...)          \
    (rdzv_comm_has_failed(comm) ? (void)0 \
                                : check_enqueued(comm, rdzv_cuda.call(__VA_ARGS__), #call))

static CUdeviceptr flag_of(const struct rdzv_comm *comm, int peer)
{
    return rdzv_cuda_of(comm)->board +
           ((uintptr_t)&comm->peers[peer].seat->flag - (uintptr_t)comm->board);
}

static void begin(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    /* Even on what looks like the last call's stream: a new stream can get an old one's address. */
    cuda->stream = call->stream;
    if (!call->capturing)
        ENQUEUE(comm, cuStreamWaitEvent, cuda->stream, cuda->done, 0);
}

static void end(struct rdzv_comm *comm, const struct rdzv_call *call)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    if (call->capturing)
        return;

    /* After a failure too, or nobody could tell when the windows may be freed. */
    enum rdzv_status status = RDZV_CUDA(cuEventRecord, cuda->done, cuda->stream);
    if (status != RDZV_OK) {
        cuda->untracked = true;
        fail(comm, status);
    }
}

void rdzv_cuda_copy(struct rdzv_comm *comm, void *to, const void *from, size_t size)
{
    ENQUEUE(comm, cuMemcpyDtoDAsync, rdzv_device_address(to), rdzv_device_address(from), size,
            rdzv_cuda_of(comm)->stream);
}

static void signal_step(struct rdzv_comm *comm, uint64_t step)
{
    if (comm->peer_count > 1)
        ENQUEUE(comm, cuStreamWriteValue64, rdzv_cuda_of(comm)->stream, flag_of(comm, comm->me),
                step, CU_STREAM_WRITE_VALUE_DEFAULT);
}

static void await_step(struct rdzv_comm *comm, int peer, uint64_t step)
{
    ENQUEUE(comm, cuStreamWaitValue64, rdzv_cuda_of(comm)->stream, flag_of(comm, peer), step,
            CU_STREAM_WAIT_VALUE_GEQ);
}

static enum rdzv_status query(struct rdzv_comm *comm, struct CUstream_st *const *stream, bool *idle)
{
    CUresult result = rdzv_cuda.cuEventQuery(rdzv_cuda_of(comm)->done);

    if (result == CUDA_SUCCESS && stream)
        result = rdzv_cuda.cuStreamQuery(*stream);
    *idle = result == CUDA_SUCCESS;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        return rdzv_cuda_check(result, "work on the GPU");
    return rdzv_nccl_network_check(comm);
}

/* By polling: a plain synchronise has no deadline, and would not notice a failure. */
static enum rdzv_status drain(struct rdzv_comm *comm, struct CUstream_st *const *stream)
{
    for (unsigned turn = 0;; rdzv_back_off(&turn)) {
        bool idle;
        enum rdzv_status status = query(comm, stream, &idle);

        if (status != RDZV_OK)
            return fail(comm, status);

        /* In this order: a released stream finishes like any other, but over unfinished data. */
        if (idle)
            return rdzv_comm_health(comm);

        status = rdzv_check_patience(comm);
        if (status == RDZV_ERR_TIMEOUT && !rdzv_comm_has_failed(comm))
            rdzv_set_errmsg("%s waiting for the GPU", rdzv_errmsg());
        if (status != RDZV_OK)
            return rdzv_comm_fail(comm, status);
    }
}

const struct rdzv_queue rdzv_cuda_queue = {
    .begin = begin,
    .end = end,
    .signal = signal_step,
    .await = await_step,
    .drain = drain,
};
