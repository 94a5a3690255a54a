/* SPDX-License-Identifier: MIT */
/*
 * Orders a call's work on the caller's stream. Ranks synchronise with stream memory operations: a
 * stream writes its step to a flag in the control block, and the peers' streams wait on that flag.
 * So no kernel is launched, and the host does not wait for the GPU.
 */
#include "collectives/cuda/stream.h"

#include "collectives/core/futex.h"
#include "collectives/cuda/network.h"
#include "collectives/cuda/registry.h"
#include "collectives/cuda/state.h"
#include "collectives/cuda/watchdog.h"

enum {
    /* After this long, check whether a failed communicator is blocking the stream. */
    BLOCKED_AFTER_MS = 1000
};

/** Whether an error means a bad stream argument. Any other comes from earlier work on the GPU. */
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

    /* A green context is part of the primary one, so test whether the stream accepts our event. */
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

/* Nothing is enqueued after a failure, since an earlier wait or its signal may be missing. */
#define ENQUEUE(comm, call) (rdzv_comm_has_failed(comm) ? (void)0 : check_enqueued(comm, call))

/** The device address of a flag in the control block. */
static CUdeviceptr on_device(const struct rdzv_comm *comm, const _Atomic uint64_t *flag)
{
    return rdzv_cuda_of(comm)->control + ((uintptr_t)flag - (uintptr_t)comm->control);
}

static void begin(struct rdzv_comm *comm, const struct rdzv_coll *call)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    atomic_store(&cuda->submitting, comm->call_number);

    /* Wait even if the stream looks unchanged: a new stream can reuse an old one's address. */
    cuda->batch.stream = call->stream;
    if (!call->capturing)
        ENQUEUE(comm, RDZV_CUDA(cuStreamWaitEvent, call->stream, cuda->done, 0));
}

/* Tracking events are enqueued even after a failure: they show when the windows can be freed. */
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

    /* The wait for rdzv_gate() has a constant value, so a graph can replay it, unlike a step's. */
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

    /* Submit now, since the peers submit their waits as soon as this rank reaches the barrier. */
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

/* Polls, because cuStreamSynchronize() has no deadline and would not see a failure. */
static enum rdzv_status drain(struct rdzv_comm *comm, struct CUstream_st *const *stream)
{
    for (unsigned turn = 0;; rdzv_back_off(&turn)) {
        bool idle;
        enum rdzv_status status = query(comm, stream, &idle);

        if (status != RDZV_OK)
            return rdzv_cuda_fail(comm, status);

        /* Check for a failure after idleness: a released stream finishes too, with wrong data. */
        if (idle)
            return rdzv_comm_health(comm);

        status = rdzv_should_stop(comm);
        if (status == RDZV_OK &&
            rdzv_client_now(comm->client) >= comm->waiting_since_ms + BLOCKED_AFTER_MS) {
            /* rdzv_comm_wait() can be retried, so it keeps its communicator. A free cannot. */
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

/* An error leaves the mark where it is. The communicator's next call or wait reports it. */
static bool advance_mark(struct rdzv_comm *comm, struct CUstream_st *stream)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode mode;

    /* Not rdzv_cuda_bind(), which promises to tell the program of a failure. */
    if (rdzv_gpu_push(&cuda->gpu, &mode) != RDZV_OK)
        return false;

    CUresult result = cuda->mark ? rdzv_cuda.cuEventQuery(cuda->mark)
                                 : rdzv_cuda.cuEventCreate(&cuda->mark, CU_EVENT_DISABLE_TIMING);
    bool advanced = result == CUDA_SUCCESS &&
                    rdzv_cuda.cuStreamIsCapturing(stream, &capture) == CUDA_SUCCESS &&
                    capture == CU_STREAM_CAPTURE_STATUS_NONE &&
                    rdzv_cuda.cuEventRecord(cuda->mark, stream) == CUDA_SUCCESS;
    rdzv_gpu_pop(mode);
    return advanced;
}

static enum rdzv_status finish(struct rdzv_comm *comm)
{
    enum rdzv_status blocker = RDZV_OK;

    rdzv_watchdog_mute(comm);

    enum rdzv_status status = rdzv_cuda_bind(comm);
    if (status == RDZV_OK) {
        if (!rdzv_comm_has_failed(comm))
            status = drain(comm, NULL);

        /* Our work is done or our gates are closed, so releasing others spreads no wrong data. */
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
    .advance_mark = advance_mark,
    .finish = finish,
    .on_failure = rdzv_watchdog_on_failure,
};
