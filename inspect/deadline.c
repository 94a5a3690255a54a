/* SPDX-License-Identifier: MIT */
/* Whichever of the caller and the thread is the last to need a task frees it. */
#include "inspect/deadline.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "common/thread.h"

enum {
    LEFT_BEHIND_MAX = 256
};

/* The processes whose readers were left behind. It has no lock, which a fork could leave held. */
static _Atomic pid_t left_behind[LEFT_BEHIND_MAX];

struct task {
    rdzv_process_reader *reader;
    pid_t pid;
    struct rdzv_buffer result;
    enum rdzv_status status;

    pthread_mutex_t lock;
    pthread_cond_t finished;
    bool is_finished, is_left_behind;
};

static bool is_listed(pid_t pid)
{
    for (size_t i = 0; i < LEFT_BEHIND_MAX; i++) {
        if (left_behind[i] == pid)
            return true;
    }
    return false;
}

static void replace_listed(pid_t old, pid_t pid)
{
    for (size_t i = 0; i < LEFT_BEHIND_MAX; i++) {
        pid_t expected = old;

        if (atomic_compare_exchange_strong(&left_behind[i], &expected, pid))
            return;
    }
}

static void task_free(struct task *task)
{
    pthread_cond_destroy(&task->finished);
    pthread_mutex_destroy(&task->lock);
    free(task);
}

static void *run(void *argument)
{
    struct task *task = argument;

    task->status = task->reader(task->pid, &task->result);
    pthread_mutex_lock(&task->lock);
    bool is_left_behind = task->is_left_behind;
    task->is_finished = true;
    pthread_cond_signal(&task->finished);
    pthread_mutex_unlock(&task->lock);
    if (is_left_behind) {
        replace_listed(task->pid, 0);
        rdzv_buffer_free(&task->result);
        task_free(task);
    }
    return NULL;
}

/* If it returns false, the task belongs to its thread. */
static bool wait_for(struct task *task, uint64_t deadline_ms)
{
    pthread_mutex_lock(&task->lock);
    while (!task->is_finished && rdzv_cond_wait_until(&task->finished, &task->lock, deadline_ms))
        continue;

    bool is_finished = task->is_finished;
    task->is_left_behind = !is_finished;
    if (!is_finished)
        replace_listed(0, task->pid);
    pthread_mutex_unlock(&task->lock);
    return is_finished;
}

enum rdzv_status rdzv_read_by_deadline(rdzv_process_reader *reader, pid_t pid, uint64_t deadline_ms,
                                       struct rdzv_buffer *out)
{
    pthread_t thread;

    if (is_listed(pid) || !is_listed(0))
        return RDZV_ERR_TIMEOUT;

    struct task *task = malloc(sizeof(*task));
    if (!task)
        return RDZV_ERR_NOMEM;
    *task = (struct task){.reader = reader, .pid = pid, .lock = PTHREAD_MUTEX_INITIALIZER};
    rdzv_monotonic_cond_init(&task->finished);

    enum rdzv_status status = rdzv_thread_start(&thread, "rdzv-stack", run, task);
    if (status == RDZV_OK) {
        if (!wait_for(task, deadline_ms)) {
            pthread_detach(thread);
            return RDZV_ERR_TIMEOUT;
        }
        pthread_join(thread, NULL);
        *out = task->result;
        status = task->status;
    }
    task_free(task);
    return status;
}
