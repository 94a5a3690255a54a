/* SPDX-License-Identifier: MIT */
/* Each task carries a descriptor of its own through a pipe, so the two threads share no file. */
#include "daemon/state/syncer.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/error.h"
#include "common/io.h"
#include "common/thread.h"

struct task {
    int fd;
    int sync_first;
};

static void *work(void *context)
{
    struct syncer *syncer = context;
    struct task task;

    while (read(syncer->pipe[0], &task, sizeof(task)) == sizeof(task)) {
        if (task.sync_first) {
            if (fdatasync(task.fd) != 0)
                syncer->error = errno;
            syncer->syncing = false;
        }
        close(task.fd);
    }
    return NULL;
}

enum rdzv_status syncer_start(struct syncer *syncer)
{
    if (pipe2(syncer->pipe, O_CLOEXEC) != 0)
        return rdzv_fail_errno("make a pipe for the journal's thread");

    enum rdzv_status status = rdzv_thread_start(&syncer->thread, "rdzv-sync", work, syncer);
    if (status != RDZV_OK) {
        close(syncer->pipe[0]);
        close(syncer->pipe[1]);
    }
    return status;
}

static bool submit(struct syncer *syncer, struct task task)
{
    if (rdzv_write_all(syncer->pipe[1], &task, sizeof(task)))
        return true;
    close(task.fd);
    return false;
}

bool syncer_sync(struct syncer *syncer, int fd)
{
    if (atomic_exchange(&syncer->syncing, true))
        return false;

    int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (copy >= 0 && submit(syncer, (struct task){copy, true}))
        return true;
    /* Out of descriptors, the promise still holds, at the price of a pause. */
    if (fdatasync(fd) != 0)
        syncer->error = errno;
    syncer->syncing = false;
    return true;
}

void syncer_close(struct syncer *syncer, int fd)
{
    submit(syncer, (struct task){fd, false});
}

void syncer_stop(struct syncer *syncer)
{
    close(syncer->pipe[1]);
    pthread_join(syncer->thread, NULL);
    close(syncer->pipe[0]);
}
