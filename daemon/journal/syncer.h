/* SPDX-License-Identifier: MIT */
/* A thread for the file calls that wait for the disk. It runs one task at a time. */
#pragma once

#include <pthread.h>
#include <rdzv/rdzv.h>
#include <semaphore.h>

/** Returns false, with errno set, if it failed. */
typedef bool syncer_task_fn(void *context);

/** Zero it, and start it. */
struct syncer {
    pthread_t thread;
    sem_t has_task, has_result;
    int wake_fd;          /* An eventfd that each result makes readable. The caller reads it. */
    syncer_task_fn *task; /* NULL while it is idle. */
    void *context;
    int error;
};

enum rdzv_status syncer_start(struct syncer *syncer);

/** Begin a task. The syncer must be idle, and @p context is the thread's until it is again. */
void syncer_run(struct syncer *syncer, syncer_task_fn *task, void *context);

/** Whether a task has ended, so that syncer_finish() will not wait. */
bool syncer_is_done(struct syncer *syncer);

/** Wait for the task, and make the syncer idle. Returns the task's errno, or 0. */
int syncer_finish(struct syncer *syncer);

/** End the thread, which must be idle. */
void syncer_stop(struct syncer *syncer);
