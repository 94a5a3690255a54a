/* SPDX-License-Identifier: MIT */
/* The standby's wait for the state folder, whose lock the loop tries a few times a second. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "common/error.h"
#include "daemon/journal/shared_dir.h"
#include "daemon/net/loop.h"

/** All zeroes until the first standby_start(). It outlives each loop that it is started on. */
struct standby {
    struct loop *loop;
    struct event *timer; /* NULL unless it is waiting. */
    uint64_t takeovers;  /* The caller counts them. */
    uint64_t next_attempt_ms;
    uint64_t reached_ms;  /* When an attempt last found the folder in order. */
    uint64_t unshared_ms; /* Since when a daemon without standby has had the lock; or never. */
    char last_problem[RDZV_ERRMSG_MAX]; /* Empty while the folder is in order. */
    bool has_logged_problem;
    bool has_announced;      /* The log says that it waits. */
    bool has_reached_folder; /* Ever. From then on, an error is taken for an outage. */
    bool has_ended; /* The wait is over, and the loop is stopping: call standby_finish(). */
    bool is_trying;

    /* An attempt runs on a thread, since storage can hang. These are the thread's until is_done. */
    atomic_bool is_done;
    pthread_t thread;
    struct lock_attempt attempt;
    enum rdzv_status status;
    int error_number;
    char error[RDZV_ERRMSG_MAX];
};

/**
 * Begin to wait.
 * @param was_active This daemon has just given the folder up, so the other one gets the first turn.
 */
enum rdzv_status standby_start(struct standby *standby, struct loop *loop, bool was_active);

/** How the wait has ended. On success @p out gets the folder, its locks and a term. */
enum rdzv_status standby_finish(struct standby *standby, struct journal_files *out);

/** Whether the storage keeps an active daemon from answering, or a standby from taking over. */
bool storage_is_stalled(const struct loop *loop, const struct standby *standby);

/**
 * Stop waiting, before the loop is freed.
 * @return False if the storage holds up an attempt. Its thread then goes on using @p standby and
 *         the settings, so the process must end without freeing them.
 */
bool standby_stop(struct standby *standby);
