/* SPDX-License-Identifier: MIT */
/*
 * NCCL's init, destroy and abort can each hang on a dead peer, and so can a driver call that waits
 * for the whole GPU. So they run on threads that whoever waits for them can walk away from.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/private.h"
#include "collectives/gpu/driver.h"

/** The first member of a block from malloc(), which holds all that the errand needs. */
struct rdzv_errand {
    void (*run)(struct rdzv_errand *errand);

    /** Optional: undo what run() did for a waiter that has gone. Runs on the errand's thread. */
    void (*undo)(struct rdzv_errand *errand);

    struct rdzv_gpu gpu; /* Current during both. The errand takes its own reference. */
    pthread_t thread;
    _Atomic int state;
};

/** Start the thread. If this fails, the block is still the caller's. Makes no CUDA call itself. */
enum rdzv_status rdzv_errand_start(struct rdzv_errand *errand);

/** Whether run() has returned, so that its results may be read. */
bool rdzv_errand_is_done(const struct rdzv_errand *errand);

/** For run(): whether to stop early. */
bool rdzv_errand_is_abandoned(const struct rdzv_errand *errand);

/**
 * Let go of the errand, and have its block freed.
 * @param accept   Whether the caller has taken the results of an errand that is done.
 * @param until_ms How long to wait for the thread's end, on the clock of @p client.
 * @return Whether the thread has ended.
 */
bool rdzv_errand_dismiss(struct rdzv_errand *errand, bool accept, struct rdzv_client *client,
                         uint64_t until_ms);
