/* SPDX-License-Identifier: MIT */
/* Runs tasks. The thread and the waiter share a task's block, and the last to finish frees it. */
#include "collectives/gpu/task.h"

#include <stdlib.h>

#include "collectives/core/futex.h"
#include "common/thread.h"

enum {
    DONE = 1,      /* run() has returned. */
    ACCEPTED = 2,  /* The waiter has taken the results. */
    ABANDONED = 4, /* The waiter does not want the results. */
    ENDED = 8,     /* The thread no longer uses the block. */
    DETACHED = 16, /* The waiter no longer uses the block. */
};

static void *run_task(void *argument)
{
    struct rdzv_task *task = argument;
    struct rdzv_gpu *gpu = &task->gpu;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

    /* If the context is dead, run anyway: the task's own calls then report the error. */
    if (rdzv_cuda.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device) != CUDA_SUCCESS)
        gpu->context = NULL;
    bool pushed = gpu->context && rdzv_gpu_push(gpu, &mode) == RDZV_OK;

    task->run(task);
    atomic_fetch_or(&task->state, DONE);
    if (task->undo) {
        for (unsigned turn = 0; !(atomic_load(&task->state) & (ACCEPTED | ABANDONED));)
            rdzv_back_off(&turn);
        if (rdzv_task_is_abandoned(task))
            task->undo(task);
    }

    if (pushed)
        rdzv_gpu_pop(mode);
    rdzv_gpu_release(gpu);
    if (atomic_fetch_or(&task->state, ENDED) & DETACHED)
        free(task);
    return NULL;
}

enum rdzv_status rdzv_task_start(struct rdzv_task *task)
{
    atomic_init(&task->state, 0);
    return rdzv_thread_start(&task->thread, "rdzv-gpu", run_task, task);
}

bool rdzv_task_is_done(const struct rdzv_task *task)
{
    return atomic_load(&task->state) & DONE;
}

bool rdzv_task_is_abandoned(const struct rdzv_task *task)
{
    return atomic_load(&task->state) & ABANDONED;
}

bool rdzv_task_detach(struct rdzv_task *task, bool accept, struct rdzv_client *client,
                      uint64_t until_ms)
{
    pthread_t thread = task->thread;

    atomic_fetch_or(&task->state, accept ? ACCEPTED : ABANDONED);
    for (unsigned turn = 0; !(atomic_load(&task->state) & ENDED) &&
                            rdzv_client_now(client) < until_ms && !rdzv_thread_is_interrupted();)
        rdzv_back_off(&turn);

    if (!(atomic_fetch_or(&task->state, DETACHED) & ENDED)) {
        pthread_detach(thread);
        return false;
    }
    pthread_join(thread, NULL);
    free(task);
    return true;
}
