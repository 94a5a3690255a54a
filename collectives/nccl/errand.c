/* SPDX-License-Identifier: MIT */
/* Runs errands. Of the thread and its waiter, the last to let go frees the block. */
#include "collectives/nccl/errand.h"

#include <stdlib.h>

#include "collectives/wait.h"
#include "common/clock.h"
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

    /* Should the context be dead, NCCL's own calls fail and say so. */
    if (rdzv_cuda.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device) != CUDA_SUCCESS)
        gpu->context = NULL;
    bool pushed = gpu->context && rdzv_gpu_push(gpu) == RDZV_OK;

    errand->run(errand);
    atomic_fetch_or(&errand->state, DONE);
    if (errand->undo) {
        for (unsigned turn = 0; !(atomic_load(&errand->state) & (ACCEPTED | ABANDONED));)
            rdzv_back_off(&turn);
        if (rdzv_errand_is_abandoned(errand))
            errand->undo(errand);
    }

    if (pushed)
        rdzv_gpu_pop();
    rdzv_gpu_release(gpu);
    if (atomic_fetch_or(&errand->state, ENDED) & DETACHED)
        free(errand);
    return NULL;
}

enum rdzv_status rdzv_errand_start(struct rdzv_errand *errand)
{
    atomic_init(&errand->state, 0);
    return rdzv_thread_start(&errand->thread, "rdzv-nccl", run_errand, errand);
}

bool rdzv_errand_is_done(const struct rdzv_errand *errand)
{
    return atomic_load(&errand->state) & DONE;
}

bool rdzv_errand_is_abandoned(const struct rdzv_errand *errand)
{
    return atomic_load(&errand->state) & ABANDONED;
}

bool rdzv_errand_dismiss(struct rdzv_errand *errand, bool accept, uint64_t grace_ms)
{
    uint64_t deadline = rdzv_after(rdzv_now_ms(), grace_ms);
    pthread_t thread = errand->thread;

    atomic_fetch_or(&errand->state, accept ? ACCEPTED : ABANDONED);
    for (unsigned turn = 0; !(atomic_load(&errand->state) & ENDED) && rdzv_now_ms() < deadline;)
        rdzv_back_off(&turn);

    if (!(atomic_fetch_or(&errand->state, DETACHED) & ENDED)) {
        pthread_detach(thread);
        return false;
    }
    pthread_join(thread, NULL);
    free(errand);
    return true;
}
