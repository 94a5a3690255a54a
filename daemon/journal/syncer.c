/* SPDX-License-Identifier: MIT */
/* Two semaphores pass the task to the thread and back, so nothing else needs a lock. */
#include "daemon/journal/syncer.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/error.h"
#include "common/thread.h"

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

static void *work(void *context)
{
    struct syncer *syncer = context;

    for (take(&syncer->has_task); syncer->task; take(&syncer->has_task)) {
        syncer->error = syncer->task(syncer->context) ? 0 : errno;
        sem_post(&syncer->has_result);
        eventfd_write(syncer->wake_fd, 1); /* It fails only if the count reaches 2^64. */
    }
    return NULL;
}

enum rdzv_status syncer_start(struct syncer *syncer)
{
    if (sem_init(&syncer->has_task, 0, 0) != 0 || sem_init(&syncer->has_result, 0, 0) != 0)
        return rdzv_fail_errno("make a semaphore for the journal's thread");
    syncer->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (syncer->wake_fd < 0)
        return rdzv_fail_errno("make an eventfd for the journal's thread");

    enum rdzv_status status = rdzv_thread_start(&syncer->thread, "rdzv-sync", work, syncer);
    if (status != RDZV_OK)
        close(syncer->wake_fd);
    return status;
}

void syncer_run(struct syncer *syncer, syncer_task_fn *task, void *context)
{
    syncer->task = task;
    syncer->context = context;
    sem_post(&syncer->has_task);
}

bool syncer_is_done(struct syncer *syncer)
{
    int results = 0;

    return sem_getvalue(&syncer->has_result, &results) == 0 && results > 0;
}

int syncer_finish(struct syncer *syncer)
{
    take(&syncer->has_result);
    syncer->task = NULL;
    return syncer->error;
}

void syncer_stop(struct syncer *syncer)
{
    syncer_run(syncer, NULL, NULL);
    pthread_join(syncer->thread, NULL);
    sem_destroy(&syncer->has_task);
    sem_destroy(&syncer->has_result);
    close(syncer->wake_fd);
}
