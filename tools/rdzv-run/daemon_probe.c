/* SPDX-License-Identifier: MIT */
/* Probes the daemon from a thread, so that the launcher may block on other things. */
#include "tools/rdzv-run/daemon_probe.h"

#include <poll.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/admin.h"
#include "common/clock.h"
#include "common/units.h"

enum {
    PAUSE_MS = 250,
    PROBE_MS = 250,
    /* A longer probe means that we were suspended, which is not the daemon's silence. */
    LONGEST_STEP_MS = 3000,
};

/* A wait for no keys is answered at once. */
static bool is_silent(struct watch *watch)
{
    return (watch->is_served || !watch->ranks_run) &&
           rdzv_wait(watch->client, NULL, 0, NULL, PROBE_MS) == RDZV_ERR_UNREACHABLE;
}

static void give_up(struct watch *watch, const char *what, const char *duration)
{
    snprintf(watch->reason, sizeof(watch->reason), "%s%s", what, duration);
    watch->gave_up = true;
    rdzv_client_cancel(watch->client);
    eventfd_write(watch->abort_fd, 1);
}

static void *keep_watch(void *argument)
{
    struct watch *watch = argument;
    struct pollfd stop = {.fd = watch->stop, .events = POLLIN};
    uint64_t silent_ms = 0;

    for (uint64_t then = rdzv_now_ms(); !watch->gave_up && poll(&stop, 1, PAUSE_MS) <= 0;) {
        bool silent = is_silent(watch);
        uint64_t now = rdzv_now_ms();

        silent_ms = silent ? silent_ms + MIN(now - then, LONGEST_STEP_MS) : 0;
        then = now;
        if (silent && watch->is_served && rdzv_client_was_refused(watch->client))
            give_up(watch, "it has ended", "");
        else if (silent_ms >= watch->patience_ms)
            give_up(watch, "it was out of reach for ", RDZV_DURATION(watch->patience_ms));
    }
    return NULL;
}

enum rdzv_status watch_start(struct watch *watch)
{
    watch->stop = eventfd(0, EFD_CLOEXEC);
    if (watch->stop < 0)
        return rdzv_fail_errno("watch the daemon");

    enum rdzv_status status = rdzv_thread_start(&watch->thread, "rdzv-watch", keep_watch, watch);
    watch->started = status == RDZV_OK;
    if (!watch->started)
        close(watch->stop);
    return status;
}

void watch_stop(struct watch *watch)
{
    if (!watch->started)
        return;
    eventfd_write(watch->stop, 1);
    pthread_join(watch->thread, NULL);
    close(watch->stop);
    watch->started = false;
}
