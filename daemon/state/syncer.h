/* SPDX-License-Identifier: MIT */
/* A thread for the file calls that can take tens of milliseconds. */
#pragma once

#include <pthread.h>
#include <rdzv/rdzv.h>
#include <stdatomic.h>

/** Zero it, and start it. */
struct syncer {
    pthread_t thread;
    int pipe[2];
    atomic_bool syncing;
    atomic_int error; /* The errno of a sync that failed. The loop takes it, leaving 0. */
};

enum rdzv_status syncer_start(struct syncer *syncer);

/** Begin an fdatasync(), unless the last one has not finished. Returns whether it did. */
bool syncer_sync(struct syncer *syncer, int fd);

/** Take over a descriptor and close it. For a file that was removed, that frees all its blocks. */
void syncer_close(struct syncer *syncer, int fd);

/** Finish what was asked for, and end the thread. */
void syncer_stop(struct syncer *syncer);
