/* SPDX-License-Identifier: MIT */
/* Runs errands. Of the thread and its waiter, the last to let go frees the block. */
#include "collectives/gpu/task.h"

#include <stdlib.h>

#include "collectives/core/futex.h"
#include "common/thread.h"

enum {
    DONE = 1,      /* run() has returned. */
    ACCEPTED = 2,  /* The waiter has its results. */
    ABANDONED = 4, /* The waiter does not want them. */
    ENDED = 8,     /* The thread has let go. */
    DETACHED = 16, /* The waiter has. */
};

static void *run_errand(void *argument)
{
    struct rdzv_errand *errand = argument;
    struct rdzv_gpu *gpu = &errand->gpu;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

    /* Should the context be dead, the errand's own calls fail and say so. */
    if (rdzv_cuda.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device) != CUDA_SUCCESS)
        gpu->context = NULL;
    bool pushed = gpu->context && rdzv_gpu_push(gpu, &mode) == RDZV_OK;

    errand->run(errand);
    atomic_fetch_or(&errand->state, DONE);
    if (errand->undo) {
        for (unsigned turn = 0; !(atomic_load(&errand->state) & (ACCEPTED | ABANDONED));)
            rdzv_back_off(&turn);
        if (rdzv_errand_is_abandoned(errand))
            errand->undo(errand);
    }

    if (pushed)
        rdzv_gpu_pop(mode);
    rdzv_gpu_release(gpu);
    if (atomic_fetch_or(&errand->state, ENDED) & DETACHED)
        free(errand);
    return NULL;
}

enum rdzv_status rdzv_errand_start(struct rdzv_errand *errand)
{
    atomic_init(&errand->state, 0);
    return rdzv_thread_start(&errand->thread, "rdzv-gpu", run_errand, errand);
}

bool rdzv_errand_is_done(const struct rdzv_errand *errand)
{
    return atomic_load(&errand->state) & DONE;
}

bool rdzv_errand_is_abandoned(const struct rdzv_errand *errand)
{
    return atomic_load(&errand->state) & ABANDONED;
}

bool rdzv_errand_dismiss(struct rdzv_errand *errand, bool accept, struct rdzv_client *client,
                         uint64_t until_ms)
{
    pthread_t thread = errand->thread;

    atomic_fetch_or(&errand->state, accept ? ACCEPTED : ABANDONED);
    for (unsigned turn = 0;
         !(atomic_load(&errand->state) & ENDED) && rdzv_client_now(client) < until_ms;)
        rdzv_back_off(&turn);

    if (!(atomic_fetch_or(&errand->state, DETACHED) & ENDED)) {
        pthread_detach(thread);
        return false;
    }
    pthread_join(thread, NULL);
    free(errand);
    return true;
}
