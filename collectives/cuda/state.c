/* SPDX-License-Identifier: MIT */
/* Makes a communicator's context current, reports GPU errors, and forks the side stream. */
#include "collectives/cuda/state.h"

enum rdzv_status rdzv_cuda_bind(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    atomic_store(&cuda->bound, true);

    enum rdzv_status status = rdzv_gpu_push(&cuda->gpu, &cuda->capture_mode);
    if (status != RDZV_OK)
        atomic_store(&cuda->bound, false);
    return status;
}

void rdzv_cuda_unbind(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    rdzv_gpu_pop(cuda->capture_mode);
    atomic_store(&cuda->bound, false);
}

enum rdzv_status rdzv_cuda_fail(struct rdzv_comm *comm, enum rdzv_status status)
{
    if (comm->size > 1 && !rdzv_comm_has_failed(comm))
        status = rdzv_prefer_loss(comm->group, rdzv_comm_deadline(comm), status);
    return rdzv_comm_fail(comm, status);
}

enum rdzv_status rdzv_cuda_order(const struct rdzv_cuda_state *cuda, CUstream before,
                                 CUstream after)
{
    enum rdzv_status status = RDZV_CUDA(cuEventRecord, cuda->order, before);

    return status == RDZV_OK ? RDZV_CUDA(cuStreamWaitEvent, after, cuda->order, 0) : status;
}

enum rdzv_status rdzv_cuda_fork(struct rdzv_comm *comm, CUstream *side)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    enum rdzv_status status =
        cuda->side ? RDZV_OK : RDZV_CUDA(cuStreamCreate, &cuda->side, CU_STREAM_NON_BLOCKING);

    if (status == RDZV_OK)
        status = rdzv_cuda_order(cuda, cuda->batch.stream, cuda->side);
    cuda->forked = status == RDZV_OK;
    *side = cuda->side;
    return status;
}
