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

/** The first member of a block from malloc(), which holds all that the task needs. */
struct rdzv_task {
    void (*run)(struct rdzv_task *task);

    /** Optional: undo what run() did for a waiter that has gone. Runs on the task's thread. */
    void (*undo)(struct rdzv_task *task);

    struct rdzv_gpu gpu; /* Current during both. The task takes its own reference. */
    pthread_t thread;
    _Atomic int state;
};

/** Start the thread. If this fails, the block is still the caller's. Makes no CUDA call itself. */
enum rdzv_status rdzv_task_start(struct rdzv_task *task);

/** Whether run() has returned, so that its results may be read. */
bool rdzv_task_is_done(const struct rdzv_task *task);

/** For run(): whether to stop early. */
bool rdzv_task_is_abandoned(const struct rdzv_task *task);

/**
 * Let go of the task, and have its block freed.
 * @param accept   Whether the caller has taken the results of a task that is done.
 * @param until_ms How long to wait for the thread's end, on the clock of @p client.
 * @return Whether the thread has ended.
 */
bool rdzv_task_detach(struct rdzv_task *task, bool accept, struct rdzv_client *client,
                      uint64_t until_ms);
