/* SPDX-License-Identifier: MIT */
/* Polls for the lock. A blocking request could be lost in an outage, and would check nothing. */
#include "daemon/main/standby.h"

#include <errno.h>
#include <stdio.h>

#include "common/clock.h"
#include "common/thread.h"
#include "daemon/main/standby_checks.h"
#include "daemon/main/systemd.h"

enum {
    TICK_MS = 25,
    ATTEMPT_INTERVAL_MS = 250,
    FIRST_TURN_MS = 2000,
    /* A daemon that has only just locked a new folder has yet to mark it as shared. */
    UNSHARED_MAX_MS = 3000,
    STALLED_AFTER_MS = 5000,
    STOP_WAIT_SECONDS = 3,
};

static void *run_attempt(void *context)
{
    struct standby *standby = context;

    standby->status = shared_dir_try_lock(&standby->attempt);
    standby->error_number = rdzv_thread_errno();
    snprintf(standby->error, sizeof(standby->error), "%s", rdzv_errmsg());
    atomic_store(&standby->is_done, true);
    return NULL;
}

static void end_wait(struct standby *standby)
{
    event_del(standby->timer);
    standby->has_ended = true;
    standby->loop->stopping = true;
}

static void announce(struct standby *standby)
{
    if (standby->has_announced)
        return;
    standby->has_announced = true;
    log_line(standby->loop->logger, RDZV_LOG_INFO, "standby: waiting for the lock of %s",
             RDZV_ESCAPED(rdzv_str(standby->attempt.path)));
    systemd_notify_role(true);
}

static void forget_problem(struct standby *standby)
{
    standby->last_problem[0] = '\0';
    standby->has_logged_problem = false;
}

static void note_locked(struct standby *standby, uint64_t now_ms)
{
    standby->reached_ms = now_ms;
    if (standby->has_logged_problem)
        log_line(standby->loop->logger, RDZV_LOG_INFO, "the state folder is in order again");
    forget_problem(standby);

    standby->unshared_ms =
        standby->attempt.is_shared ? RDZV_NEVER : MIN(standby->unshared_ms, now_ms);
    if (standby->attempt.is_shared) {
        announce(standby);
    } else if (now_ms - standby->unshared_ms >= UNSHARED_MAX_MS) {
        standby->status = RDZV_ERR_INVALID;
        snprintf(standby->error, sizeof(standby->error),
                 "the rdzvd that has %s runs without standby, so it would go on answering after a "
                 "takeover: set standby there too, restart it, and then start this one",
                 RDZV_ESCAPED(rdzv_str(standby->attempt.path)));
        end_wait(standby);
    }
}

/* Errors that a wrong path, owner or mount option gives, and an outage does not. */
static bool is_a_mistake(const struct standby *standby)
{
    static const int errors[] = {ENOENT, ENOTDIR, EACCES,       EPERM,  EROFS,
                                 ELOOP,  ENOLCK,  ENAMETOOLONG, ENOSYS, EOPNOTSUPP};

    for (size_t i = 0; i < ARRAY_SIZE(errors); i++) {
        if (standby->error_number == errors[i])
            return true;
    }
    return standby->status == RDZV_ERR_DENIED;
}

/* One failure is no news: an attempt may just have met the active daemon's compaction. */
static void note_outage(struct standby *standby, const char *problem)
{
    bool is_repeated = strcmp(problem, standby->last_problem) == 0;

    if (is_repeated && !standby->has_logged_problem)
        log_ratelimited(standby->loop->logger, standby->loop->core->now_ms,
                        "cannot take over, and will keep trying: %s", problem);
    standby->has_logged_problem = is_repeated;
    snprintf(standby->last_problem, sizeof(standby->last_problem), "%s", problem);
    standby->unshared_ms = RDZV_NEVER;
    announce(standby);
}

static void accept_result(struct standby *standby, uint64_t now_ms)
{
    enum rdzv_status status = standby->status;

    standby->next_attempt_ms = now_ms + ATTEMPT_INTERVAL_MS;
    standby->has_reached_folder |= status == RDZV_ERR_CONFLICT || status == RDZV_ERR_NOT_FOUND;
    if (status == RDZV_ERR_CONFLICT)
        note_locked(standby, now_ms);
    else if (status == RDZV_OK || status == RDZV_ERR_INVALID || status == RDZV_ERR_UNSUPPORTED ||
             (!standby->has_reached_folder && is_a_mistake(standby)))
        end_wait(standby);
    else
        note_outage(standby, standby->error);
}

static void on_tick(evutil_socket_t fd, short events, void *context)
{
    struct standby *standby = context;
    uint64_t now_ms = rdzv_now_ms();

    (void)fd, (void)events;
    if (standby->is_trying && atomic_load(&standby->is_done)) {
        pthread_join(standby->thread, NULL);
        standby->is_trying = false;
        accept_result(standby, now_ms);
    }
    if (standby->is_trying && now_ms >= standby->next_attempt_ms + STALLED_AFTER_MS)
        note_outage(standby, "the state folder's storage does not answer");
    if (standby->is_trying || standby->has_ended || now_ms < standby->next_attempt_ms)
        return;
    standby->attempt.may_create = !standby->has_reached_folder;
    atomic_store(&standby->is_done, false);
    standby->is_trying =
        rdzv_thread_start(&standby->thread, "rdzv-lock", run_attempt, standby) == RDZV_OK;
    if (standby->is_trying)
        return;
    standby->next_attempt_ms = now_ms + ATTEMPT_INTERVAL_MS;
    note_outage(standby, rdzv_errmsg());
}

enum rdzv_status standby_start(struct standby *standby, struct loop *loop, bool was_active)
{
    const struct timeval tick = {.tv_usec = (suseconds_t)TICK_MS * 1000};

    standby->loop = loop;
    standby->reached_ms = rdzv_now_ms();
    standby->next_attempt_ms = standby->reached_ms + (was_active ? FIRST_TURN_MS : 0);
    standby->unshared_ms = RDZV_NEVER;
    standby->has_announced = standby->has_ended = false;
    standby->has_reached_folder |= was_active;
    forget_problem(standby);
    standby->attempt.path = loop->settings->state_dir;
    standby_list_others(loop, &standby->attempt.others);

    enum rdzv_status status =
        shared_dir_identify_key(&loop->credentials.key, standby->attempt.key_id);
    if (status != RDZV_OK)
        return status;
    standby->timer = event_new(loop->base, -1, EV_PERSIST, on_tick, standby);
    if (!standby->timer || event_add(standby->timer, &tick) != 0)
        return rdzv_fail_nomem("the standby's timer");
    if (was_active)
        announce(standby);
    return RDZV_OK;
}

enum rdzv_status standby_finish(struct standby *standby, struct journal_files *out)
{
    standby->has_ended = false;
    if (standby->status != RDZV_OK)
        return rdzv_fail(standby->status, "%s", standby->error);
    *out = standby->attempt.files;
    return RDZV_OK;
}

bool storage_is_stalled(const struct loop *loop, const struct standby *standby)
{
    return loop->core->is_standby ? rdzv_now_ms() - standby->reached_ms >= STALLED_AFTER_MS
                                  : lease_has_lapsed(loop->core->recorder);
}

bool standby_stop(struct standby *standby)
{
    struct timespec deadline;

    if (standby->timer)
        event_free(standby->timer);
    standby->timer = NULL;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += STOP_WAIT_SECONDS;
    if (standby->is_trying && pthread_timedjoin_np(standby->thread, NULL, &deadline) != 0)
        return false;
    if ((standby->is_trying || standby->has_ended) && standby->status == RDZV_OK)
        journal_files_close(&standby->attempt.files);
    standby->is_trying = standby->has_ended = false;
    return true;
}
