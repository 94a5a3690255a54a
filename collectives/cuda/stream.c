/* SPDX-License-Identifier: MIT */
/* Checks the caller's stream, puts a call's copies, signals and waits on it, and waits for it. */
#include "collectives/cuda/stream.h"

#include "collectives/core/futex.h"
#include "collectives/cuda/network.h"
#include "collectives/cuda/registry.h"
#include "collectives/cuda/state.h"
#include "collectives/cuda/watchdog.h"

enum {
    /* Work that takes longer may be queued behind that of a communicator which has failed. */
    BLOCKED_AFTER_MS = 1000
};

/** Whether the stream is to blame for an error. Any other is a fault of earlier work on the GPU. */
static bool is_misuse(CUresult result)
{
    return result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_INVALID_HANDLE ||
           result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

static enum rdzv_status check_stream_context(const struct rdzv_cuda_state *cuda, CUstream stream)
{
    CUcontext context = NULL;
    CUdevice device = cuda->gpu.device;
    enum rdzv_status status = RDZV_CUDA(cuStreamGetCtx, stream, &context);

    if (status != RDZV_OK || context == cuda->gpu.context)
        return status;
    status = RDZV_CUDA(cuCtxPushCurrent, context);
    if (status == RDZV_OK) {
        status = RDZV_CUDA(cuCtxGetDevice, &device);
        rdzv_cuda.cuCtxPopCurrent(&context);
    }
    if (status != RDZV_OK)
        return status;
    if (device != cuda->gpu.device)
        return rdzv_fail(RDZV_ERR_INVALID,
                         "the stream is on GPU %d, but the communicator is on GPU %d", device,
                         cuda->gpu.device);

    /* A green context is part of the primary one, so let the driver say if it takes our events. */
    CUresult result = rdzv_cuda.cuEventRecord(cuda->order, stream);
    if (is_misuse(result))
        return rdzv_fail(RDZV_ERR_INVALID, "the stream belongs to another context: create it in "
                                           "the GPU's primary one");
    return rdzv_cuda_check(result, "cuEventRecord");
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
        status = check_stream_context(rdzv_cuda_of(comm), stream);
    return status == RDZV_ERR_GPU ? rdzv_cuda_fail(comm, status) : status;
}

static void check_enqueued(struct rdzv_comm *comm, enum rdzv_status status)
{
    if (status != RDZV_OK)
        rdzv_cuda_fail(comm, status);
}

/* Nothing is queued after a failure: an earlier wait may be missing, or its signal. */
#define ENQUEUE(comm, call) (rdzv_comm_has_failed(comm) ? (void)0 : check_enqueued(comm, call))

static CUdeviceptr on_device(const struct rdzv_comm *comm, const _Atomic uint64_t *flag)
{
    return rdzv_cuda_of(comm)->control + ((uintptr_t)flag - (uintptr_t)comm->control);
}

static void begin(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    atomic_store(&cuda->submitting, comm->call_number);

    /* Even on what looks like the last call's stream: a new stream can get an old one's address. */
    cuda->batch.stream = call->stream;
    if (!call->capturing)
        ENQUEUE(comm, RDZV_CUDA(cuStreamWaitEvent, call->stream, cuda->done, 0));
}

/* What tracks work is queued after a failure too, or nobody could tell when to free the windows. */
static void check_tracked(struct rdzv_comm *comm, enum rdzv_status status)
{
    rdzv_cuda_of(comm)->untracked |= status != RDZV_OK;
    check_enqueued(comm, status);
}

static void end(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    if (cuda->forked)
        check_tracked(comm, rdzv_cuda_order(cuda, cuda->side, call->stream));
    cuda->forked = false;

    /* The gate's value never changes, so a graph can replay this wait, unlike the others. */
    if (cuda->control && comm->size > 1)
        ENQUEUE(comm, rdzv_batch_wait(&cuda->batch,
                                      on_device(comm, rdzv_gate(comm, comm->local_rank)), 0));
    ENQUEUE(comm, rdzv_batch_submit(&cuda->batch));
    if (!call->capturing)
        check_tracked(comm, RDZV_CUDA(cuEventRecord, cuda->done, call->stream));
    atomic_store(&cuda->submitting, 0);
}

void rdzv_cuda_copy(struct rdzv_comm *comm, void *to, const void *from, size_t size)
{
    ENQUEUE(comm, rdzv_batch_copy(&rdzv_cuda_of(comm)->batch, to, from, size));
}

static void signal_step(struct rdzv_comm *comm, uint64_t step)
{
    struct rdzv_batch *batch = &rdzv_cuda_of(comm)->batch;

    for (int local = 0; local < comm->local_size; local++) {
        if (local != comm->local_rank)
            ENQUEUE(comm,
                    rdzv_batch_write(
                        batch, on_device(comm, rdzv_flag(comm, local, comm->local_rank)), step));
    }

    /* Now, since the peers submit their waits as soon as this rank has come to the barrier. */
    ENQUEUE(comm, rdzv_batch_submit(batch));
}

static void await_step(struct rdzv_comm *comm, int local, uint64_t step)
{
    ENQUEUE(comm, rdzv_batch_wait(&rdzv_cuda_of(comm)->batch,
                                  on_device(comm, rdzv_flag(comm, comm->local_rank, local)), step));
}

static enum rdzv_status query(struct rdzv_comm *comm, struct CUstream_st *const *stream, bool *idle)
{
    CUresult result = rdzv_cuda.cuEventQuery(rdzv_cuda_of(comm)->done);

    if (result == CUDA_SUCCESS && stream)
        result = rdzv_cuda.cuStreamQuery(*stream);
    *idle = result == CUDA_SUCCESS;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_READY)
        return rdzv_cuda_check(result, "work on the GPU");
    return rdzv_nccl_network_check(comm, true);
}

/* By polling: a plain synchronise has no deadline, and would not see a failure. */
static enum rdzv_status drain(struct rdzv_comm *comm, struct CUstream_st *const *stream)
{
    for (unsigned turn = 0;; rdzv_back_off(&turn)) {
        bool idle;
        enum rdzv_status status = query(comm, stream, &idle);

        if (status != RDZV_OK)
            return rdzv_cuda_fail(comm, status);

        /* In this order: a released stream finishes like any other, but over unfinished data. */
        if (idle)
            return rdzv_comm_health(comm);

        status = rdzv_should_stop(comm);
        if (status == RDZV_OK &&
            rdzv_client_now(comm->client) >= comm->waiting_since_ms + BLOCKED_AFTER_MS) {
            /* A program that only waits can mend that and wait again, but not one that frees. */
            status = rdzv_registry_check(comm, false);
            if (status != RDZV_OK)
                return stream ? status : rdzv_comm_fail(comm, status);
        }
        if (status == RDZV_ERR_TIMEOUT && !rdzv_comm_has_failed(comm))
            rdzv_set_errmsg("%s waiting for the GPU", rdzv_errmsg());
        if (status != RDZV_OK)
            return rdzv_comm_fail(comm, status);
    }
}

static enum rdzv_status finish(struct rdzv_comm *comm)
{
    enum rdzv_status blocker = RDZV_OK;

    rdzv_watchdog_mute(comm);

    enum rdzv_status status = rdzv_cuda_bind(comm);
    if (status == RDZV_OK) {
        if (!rdzv_comm_has_failed(comm))
            status = drain(comm, NULL);

        /* By now this one's work is done or its gates are closed, so wrong data goes no further. */
        blocker = rdzv_registry_check(comm, true);
        rdzv_cuda_unbind(comm);
    }
    if (atomic_load(&comm->told) || (status == RDZV_OK && !rdzv_comm_has_failed(comm)))
        return blocker;
    return rdzv_comm_fail(comm, status);
}

const struct rdzv_stream_ops rdzv_cuda_stream_ops = {
    .begin = begin,
    .end = end,
    .signal = signal_step,
    .await = await_step,
    .drain = drain,
    .finish = finish,
    .on_failure = rdzv_watchdog_on_failure,
};
