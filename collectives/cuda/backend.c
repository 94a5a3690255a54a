/* SPDX-License-Identifier: MIT */
/* The CUDA back end: its table of calls, and the set-up of a communicator's GPU state. */
#include <stdlib.h>

#include "collectives/cuda/memory.h"
#include "collectives/cuda/network.h"
#include "collectives/cuda/reclaim.h"
#include "collectives/cuda/registry.h"
#include "collectives/cuda/state.h"
#include "collectives/cuda/stream.h"
#include "collectives/cuda/teardown.h"
#include "collectives/cuda/watchdog.h"
#include "common/clock.h"

/** Map the control block into the GPU, so that streams can wait on its flags and write them. */
static enum rdzv_status register_control_block(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    int supported = 0;
    enum rdzv_status status =
        RDZV_CUDA(cuDeviceGetAttribute, &supported,
                  CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, cuda->gpu.device);

    if (status == RDZV_OK && !supported)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "its GPU has no 64-bit stream memory operations");
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuMemHostRegister, comm->control, comm->control_size,
                           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != RDZV_OK)
        return status;
    cuda->control_registered = true;
    return RDZV_CUDA(cuMemHostGetDevicePointer, &cuda->control, comm->control, 0);
}

static enum rdzv_status cuda_open(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = calloc(1, sizeof(*cuda));

    if (!cuda)
        return rdzv_fail_nomem("a communicator");
    comm->backend_state = cuda;
    cuda->give_up_ms = RDZV_NEVER;

    /* This retains the context that is already current, so there is no need to bind it. */
    enum rdzv_status status = rdzv_gpu_acquire(&cuda->gpu);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuEventCreate, &cuda->done, CU_EVENT_DISABLE_TIMING);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuEventCreate, &cuda->order, CU_EVENT_DISABLE_TIMING);
    if (status == RDZV_OK)
        status = rdzv_nccl_network_open(comm, &cuda->gpu);
    if (status == RDZV_OK)
        status = rdzv_watchdog_start(comm);
    if (status == RDZV_OK)
        rdzv_registry_add(comm);
    return status;
}

static enum rdzv_status unmap_window(struct rdzv_comm *comm, struct rdzv_window *window)
{
    return rdzv_cuda_unmap(comm, &window, 1);
}

static void release_window(struct rdzv_comm *comm, struct rdzv_window *window)
{
    enum rdzv_status status = rdzv_cuda_free(comm, &window, 1);

    if (status != RDZV_OK)
        rdzv_comm_fail(comm, status);
}

const struct rdzv_backend rdzv_cuda_backend = {
    .default_staging_size = 16 << 20,
    .open = cuda_open,
    .close = rdzv_cuda_close,
    .bind = rdzv_cuda_bind,
    .unbind = rdzv_cuda_unbind,
    .check_stream = rdzv_cuda_check_stream,
    .check_buffer = rdzv_cuda_check_buffer,
    .check_window = rdzv_cuda_check_window,
    .enable_copies = register_control_block,
    .share = rdzv_cuda_share,
    .map = rdzv_cuda_map,
    .unmap = unmap_window,
    .release = release_window,
    .copy = rdzv_cuda_copy,
    .streams = &rdzv_cuda_stream_ops,
};
