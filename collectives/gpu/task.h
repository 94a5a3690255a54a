/* SPDX-License-Identifier: MIT */
/*
 * A task runs a blocking call on a thread of its own, which the waiter can abandon at a deadline.
 * NCCL's init, destroy and abort can hang on a dead peer, as can a driver call that syncs the GPU.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "client/private.h"
#include "collectives/gpu/driver.h"

/** The first member of a block from malloc(), which holds all that the task needs. */
struct rdzv_task {
    void (*run)(struct rdzv_task *task);

    /** Optional: undo what run() did, if the waiter abandons the task. Runs on the same thread. */
    void (*undo)(struct rdzv_task *task);

    struct rdzv_gpu gpu; /* Current in run() and undo(). The thread retains its own reference. */
    pthread_t thread;
    _Atomic int state;
};

/** Start the thread. If this fails, the block is still the caller's. Makes no CUDA call itself. */
enum rdzv_status rdzv_task_start(struct rdzv_task *task);

/** Whether run() has returned, so that its results may be read. */
bool rdzv_task_is_done(const struct rdzv_task *task);

/** For run(): whether the waiter has abandoned the task, so that it should stop early. */
bool rdzv_task_is_abandoned(const struct rdzv_task *task);

/**
 * Release the task. Its block is freed now, or else by its thread when that ends.
 * @param accept   True if the caller took the finished task's results. False abandons the task.
 * @param until_ms When to stop waiting for the thread to end, on the clock of @p client. An
 *                 interrupt ends the wait too.
 * @return Whether the thread has ended.
 */
bool rdzv_task_detach(struct rdzv_task *task, bool accept, struct rdzv_client *client,
                      uint64_t until_ms);
