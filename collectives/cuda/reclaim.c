/* SPDX-License-Identifier: MIT */
/*
 * Releases GPU memory under a deadline. Closing an IPC handle, freeing and unregistering may wait
 * for all work on the GPU, and the program's own work may never end, so they run as tasks.
 */
#include "collectives/cuda/reclaim.h"

#include <stdlib.h>

#include "collectives/core/futex.h"
#include "collectives/core/window_ref.h"
#include "collectives/cuda/state.h"
#include "collectives/gpu/task.h"
#include "common/clock.h"

enum {
    /* How long a failed communicator waits to be safe to free, before it is leaked instead. */
    FAILED_CLOSE_MS = 5000,

    /* Time allowed past the deadline, since work that has timed out is released only then. */
    OVERRUN_MS = 400,

    /* Each step gets at least STEP_MIN_MS, but none ends over OVERRUN_MAX_MS past the deadline. */
    STEP_MIN_MS = 250,
    OVERRUN_MAX_MS = 700,

    INTERRUPTED_STEP_MS = 20,
};

/** A task that makes one driver call on each of a list of addresses. */
struct reclaim {
    struct rdzv_task task;
    CUresult (*call)(CUdeviceptr address);
    const char *name;
    CUresult result; /* The first error. */
    size_t count;
    CUdeviceptr addresses[];
};

uint64_t rdzv_cuda_limit(struct rdzv_comm *comm, uint64_t since_ms)
{
    struct rdzv_cuda_state *cuda = rdzv_cuda_of(comm);
    uint64_t deadline = rdzv_comm_deadline(comm);

    if (rdzv_thread_is_interrupted())
        return since_ms + INTERRUPTED_STEP_MS;

    /* Cancellation cuts short only a collective: a cancelled client may still free its memory. */
    if (comm->in_call && rdzv_client_is_cancelled(comm->client))
        return since_ms + STEP_MIN_MS;
    if (rdzv_comm_has_failed(comm) && cuda->give_up_ms == RDZV_NEVER)
        cuda->give_up_ms = rdzv_client_now(comm->client) + FAILED_CLOSE_MS;

    uint64_t limit = MIN(cuda->give_up_ms, rdzv_after(deadline, OVERRUN_MS));
    return MIN(MAX(limit, since_ms + STEP_MIN_MS), rdzv_after(deadline, OVERRUN_MAX_MS));
}

bool rdzv_cuda_back_off(struct rdzv_comm *comm, uint64_t since_ms, unsigned *turn)
{
    rdzv_back_off(turn);
    return rdzv_client_now(comm->client) < rdzv_cuda_limit(comm, since_ms);
}

/* Continues after the waiter has given up, so the memory is released if the GPU ever recovers. */
static void run_reclaim(struct rdzv_task *task)
{
    struct reclaim *reclaim = container_of(task, struct reclaim, task);

    for (size_t i = 0; i < reclaim->count; i++) {
        CUresult result = reclaim->call(reclaim->addresses[i]);

        if (reclaim->result == CUDA_SUCCESS)
            reclaim->result = result;
    }
}

static struct reclaim *reclaim_new(const struct rdzv_comm *comm, CUresult (*call)(CUdeviceptr),
                                   const char *name, size_t capacity)
{
    struct reclaim *reclaim = calloc(1, sizeof(*reclaim) + capacity * sizeof(CUdeviceptr));

    if (reclaim) {
        reclaim->task = (struct rdzv_task){.run = run_reclaim, .gpu = rdzv_cuda_of(comm)->gpu};
        reclaim->call = call;
        reclaim->name = name;
    }
    return reclaim;
}

/** Move a view's mapping, if any, to @p reclaim, which is NULL if its allocation failed. */
static void take(struct reclaim *reclaim, struct rdzv_view *view)
{
    if (reclaim && view->mapping)
        reclaim->addresses[reclaim->count++] = rdzv_device_address(view->mapping);
    view->mapping = NULL;
}

/**
 * Take ownership of @p reclaim, run it, and wait for it.
 * @param ignore_sticky Treat a sticky error as success: a dead context frees nothing until it ends.
 */
static enum rdzv_status perform(struct rdzv_comm *comm, struct reclaim *reclaim, bool ignore_sticky)
{
    enum rdzv_status status = RDZV_OK;

    if (!reclaim)
        return rdzv_fail_nomem("the list of GPU memory to release");
    if (reclaim->count == 0 || (status = rdzv_task_start(&reclaim->task)) != RDZV_OK) {
        free(reclaim);
        return status;
    }

    uint64_t since = rdzv_client_now(comm->client);
    const char *name = reclaim->name;
    bool done;
    for (unsigned turn = 0;
         !(done = rdzv_task_is_done(&reclaim->task)) && rdzv_cuda_back_off(comm, since, &turn);)
        continue;

    CUresult result = done ? reclaim->result : CUDA_SUCCESS;
    rdzv_task_detach(&reclaim->task, done, comm->client, rdzv_cuda_limit(comm, since));
    if (done)
        return ignore_sticky && rdzv_cuda_is_sticky(result) ? RDZV_OK
                                                            : rdzv_cuda_check(result, name);
    if (comm->in_call && rdzv_check_cancelled(comm->client) != RDZV_OK)
        return RDZV_ERR_CANCELLED;
    return rdzv_fail(RDZV_ERR_TIMEOUT,
                     "%s is waiting for other work on the GPU: end that first, as by aborting "
                     "the program's own NCCL communicators",
                     name);
}

enum rdzv_status rdzv_cuda_unmap(struct rdzv_comm *comm, struct rdzv_window *const *windows,
                                 size_t count)
{
    struct reclaim *reclaim = reclaim_new(comm, rdzv_cuda.cuIpcCloseMemHandle,
                                          "cuIpcCloseMemHandle", count * (size_t)comm->local_size);

    for (size_t i = 0; i < count; i++) {
        for (int local = 0; local < comm->local_size; local++) {
            if (local == comm->local_rank)
                continue;
            take(reclaim, &windows[i]->views[local]);
            windows[i]->views[local].base = NULL;
        }
    }

    enum rdzv_status status = perform(comm, reclaim, false);
    if (status != RDZV_OK)
        atomic_store(&comm->slot->stuck, true);
    return status;
}

/* Nobody is left to tell of an error, and only a dead context causes one. */
static void release_referenced(const struct rdzv_window_ref *ref)
{
    struct rdzv_gpu gpu = {.device = ref->device, .context = ref->context};
    CUstreamCaptureMode mode;

    if (rdzv_gpu_push(&gpu, &mode) == RDZV_OK) {
        rdzv_cuda.cuMemFree(rdzv_device_address(ref->mapping));
        rdzv_gpu_pop(mode);
    }
    rdzv_gpu_release(&gpu);
}

static void leave_to_references(const struct rdzv_comm *comm, struct rdzv_window *window)
{
    struct rdzv_view *own = &window->views[comm->local_rank];
    struct rdzv_window_ref *ref = window->ref;
    CUcontext context;

    if (!own->mapping || !rdzv_window_is_referenced(window))
        return;
    ref->device = rdzv_cuda_of(comm)->gpu.device;
    if (rdzv_cuda.cuDevicePrimaryCtxRetain(&context, ref->device) == CUDA_SUCCESS) {
        ref->release = release_referenced;
        ref->mapping = own->mapping;
        ref->context = context;
    }
    own->mapping = NULL;
}

enum rdzv_status rdzv_cuda_free(struct rdzv_comm *comm, struct rdzv_window *const *windows,
                                size_t count)
{
    size_t first = 0;

    for (size_t i = 0; i < count; i++)
        leave_to_references(comm, windows[i]);
    while (first < count && !windows[first]->views[comm->local_rank].mapping)
        first++;
    if (first == count)
        return RDZV_OK;

    struct reclaim *reclaim = reclaim_new(comm, rdzv_cuda.cuMemFree, "cuMemFree", count);
    for (size_t i = first; i < count; i++)
        take(reclaim, &windows[i]->views[comm->local_rank]);
    return perform(comm, reclaim, true);
}

static CUresult unregister(CUdeviceptr address)
{
    return rdzv_cuda.cuMemHostUnregister(rdzv_device_pointer(address));
}

enum rdzv_status rdzv_cuda_unregister_control_block(struct rdzv_comm *comm)
{
    struct reclaim *reclaim = reclaim_new(comm, unregister, "cuMemHostUnregister", 1);

    take(reclaim, &(struct rdzv_view){.mapping = comm->control});
    return perform(comm, reclaim, true);
}
