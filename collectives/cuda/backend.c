/* SPDX-License-Identifier: MIT */
/* Sets up and takes down a communicator's share of a GPU. */
#include <stdio.h>
#include <stdlib.h>

#include "collectives/cuda/state.h"
#include "collectives/nccl/network.h"
#include "collectives/wait.h"
#include "common/clock.h"

/* How long a failed communicator waits to be safe to free, before it is leaked instead. */
enum {
    FAILED_CLOSE_MS = 5000
};

static enum rdzv_status bind_gpu(struct rdzv_comm *comm)
{
    return rdzv_gpu_push(&rdzv_cuda_of(comm)->gpu);
}

static void unbind_gpu(struct rdzv_comm *comm)
{
    (void)comm;
    rdzv_gpu_pop();
}

/** Let streams wait on the board's flags, and write them. */
static enum rdzv_status register_board(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    int supported = 0;
    enum rdzv_status status =
        RDZV_CUDA(cuDeviceGetAttribute, &supported,
                  CU_DEVICE_ATTRIBUTE_CAN_USE_64_BIT_STREAM_MEM_OPS, cuda->gpu.device);

    if (status == RDZV_OK && !supported)
        return rdzv_fail(RDZV_ERR_UNSUPPORTED, "its GPU has no 64-bit stream memory operations");
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuMemHostRegister, comm->board, comm->board_size,
                           CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
    if (status != RDZV_OK)
        return status;
    cuda->board_registered = true;
    return RDZV_CUDA(cuMemHostGetDevicePointer, &cuda->board, comm->board, 0);
}

static enum rdzv_status cuda_open(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = calloc(1, sizeof(*cuda));

    if (!cuda)
        return rdzv_fail_nomem("a communicator");
    comm->backend_state = cuda;

    /* The context that this takes is the current one, so nothing has to be bound. */
    enum rdzv_status status = rdzv_gpu_acquire(&cuda->gpu);
    if (status == RDZV_OK)
        status = RDZV_CUDA(cuEventCreate, &cuda->done, CU_EVENT_DISABLE_TIMING);
    if (status == RDZV_OK)
        status = rdzv_nccl_network_open(comm, &cuda->gpu);
    return status == RDZV_OK ? rdzv_watchdog_start(comm) : status;
}

/** A cancelled client may still free, so only time ends these waits. */
static bool may_linger(struct rdzv_comm *comm, uint64_t *deadline_ms, unsigned *turn)
{
    if (rdzv_comm_has_failed(comm))
        *deadline_ms = MIN(*deadline_ms, rdzv_now_ms() + FAILED_CLOSE_MS);
    rdzv_back_off(turn);
    return rdzv_now_ms() < *deadline_ms;
}

static enum rdzv_status await_own_work(struct rdzv_comm *comm)
{
    const struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    uint64_t deadline = RDZV_NEVER;
    CUresult result;

    /* If this fails, the watchdog releases the stream. */
    if (!rdzv_comm_has_failed(comm))
        rdzv_cuda_queue.drain(comm, NULL);

    for (unsigned turn = 0;
         (result = rdzv_cuda.cuEventQuery(cuda->done)) == CUDA_ERROR_NOT_READY;) {
        if (!may_linger(comm, &deadline, &turn))
            return rdzv_fail(RDZV_ERR_TIMEOUT, "its work is still queued on a stream");
    }

    /* An error means a dead context, where nothing runs any more. */
    if (result == CUDA_SUCCESS && cuda->untracked)
        return rdzv_fail(RDZV_ERR_GPU, "its work may still be queued on a stream");
    return RDZV_OK;
}

static enum rdzv_status await_peers(struct rdzv_comm *comm)
{
    /* After a failure the peers need their time to clean up, however short the timeout is. */
    uint64_t deadline = rdzv_comm_has_failed(comm) ? RDZV_NEVER : rdzv_comm_deadline(comm);

    /* Without a window, there was nothing to map, and peers may have no watchdog yet. */
    for (int peer = 0; comm->windows && peer < comm->peer_count; peer++) {
        int rank = comm->peers[peer].rank;

        for (unsigned turn = 0; !rdzv_watchdog_has_let_go(comm, peer);) {
            if (!may_linger(comm, &deadline, &turn))
                return rdzv_fail(RDZV_ERR_TIMEOUT, "rank %d has not freed the communicator", rank);
        }
        if (atomic_load(&comm->peers[peer].seat->stuck))
            return rdzv_fail(RDZV_ERR_GPU, "rank %d could not unmap it", rank);
    }
    return RDZV_OK;
}

/* Freeing memory that a peer still maps is undefined: unmap, see the peers unmap, and then free. */
static enum rdzv_status wind_down(struct rdzv_comm *comm)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    enum rdzv_status status = RDZV_OK;

    for (struct rdzv_window *at = comm->windows; at && status == RDZV_OK; at = at->next)
        status = rdzv_cuda_unmap(comm, at);
    atomic_store(&comm->peers[comm->me].seat->stuck, status != RDZV_OK);
    rdzv_watchdog_stop(comm);
    if (status == RDZV_OK)
        status = await_peers(comm);

    /* A launch that a failure cut short may follow the event, so only NCCL's end is proof. */
    enum rdzv_status ended = rdzv_nccl_network_close(comm, status == RDZV_OK);
    if (ended != RDZV_OK)
        status = ended;
    for (struct rdzv_window *at = comm->windows; at && status != RDZV_OK; at = at->next)
        at->views[comm->me].mapping = NULL;
    rdzv_windows_release(comm);
    if (cuda->board_registered)
        rdzv_cuda.cuMemHostUnregister(comm->board);
    rdzv_cuda.cuEventDestroy(cuda->done);
    return status;
}

static enum rdzv_status close_bound(struct rdzv_comm *comm, bool *in_use)
{
    enum rdzv_status status = bind_gpu(comm);

    *in_use = true;
    if (status != RDZV_OK)
        return status;
    status = await_own_work(comm);
    if (status == RDZV_OK) {
        *in_use = false;
        status = wind_down(comm);
    }
    unbind_gpu(comm);
    return status;
}

static enum rdzv_status cuda_close(struct rdzv_comm *comm, bool *in_use)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);

    *in_use = false;
    if (!cuda)
        return RDZV_OK;

    enum rdzv_status status = cuda->done ? close_bound(comm, in_use) : RDZV_OK;
    if (!*in_use) {
        rdzv_gpu_release(&cuda->gpu);
        free(cuda);
    }
    if (status != RDZV_OK)
        return rdzv_fail(status, "the communicator's GPU memory stays allocated: %s",
                         rdzv_errmsg());
    return RDZV_OK;
}

const struct rdzv_backend rdzv_cuda_backend = {
    .default_staging_size = 16 << 20,
    .open = cuda_open,
    .close = cuda_close,
    .bind = bind_gpu,
    .unbind = unbind_gpu,
    .check_stream = rdzv_cuda_check_stream,
    .check_buffer = rdzv_cuda_check_buffer,
    .enable_copies = register_board,
    .share = rdzv_cuda_share,
    .map = rdzv_cuda_map,
    .unmap = rdzv_cuda_unmap,
    .release = rdzv_cuda_release,
    .copy = rdzv_cuda_copy,
    .queue = &rdzv_cuda_queue,
};
