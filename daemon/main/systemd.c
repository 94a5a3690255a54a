/* SPDX-License-Identifier: MIT */
/* Talks to systemd through sd_notify(3) and sd_listen_fds(3). */
#include "daemon/main/systemd.h"

#include <errno.h>
#include <inttypes.h>
#include <systemd/sd-daemon.h>
#include <time.h>

#include "common/error.h"

#define US_PER_SECOND UINT64_C(1000000)
#define BUSY_LIMIT_US (US_PER_SECOND * 60 * 30)

static bool is_listening_stream(int fd, int family)
{
    return sd_is_socket(fd, family, SOCK_STREAM, true) > 0;
}

enum rdzv_status systemd_inherit_sockets(struct service *service)
{
    /* This unsets the variables, which would mislead the program that an upgrade executes. */
    int count = sd_listen_fds(true);

    if (count < 0) {
        errno = -count;
        return rdzv_fail_errno("take the sockets that LISTEN_FDS announces");
    }
    for (int fd = SD_LISTEN_FDS_START; fd < SD_LISTEN_FDS_START + count; fd++) {
        if (!is_listening_stream(fd, AF_UNIX) && !is_listening_stream(fd, AF_INET) &&
            !is_listening_stream(fd, AF_INET6))
            return rdzv_fail(
                RDZV_ERR_INVALID,
                "inherited descriptor %d is not a listening TCP or Unix stream socket: "
                "use ListenStream= and Accept=no in the socket unit",
                fd);
        rdzv_buffer_append(&service->inherited, &fd, sizeof(fd));
    }
    return RDZV_OK;
}

/* Failures to notify are ignored, since systemd's own timeouts cover a lost notification. */

void systemd_notify_ready(void)
{
    sd_notify(false, "READY=1");
}

void systemd_notify_role(bool is_standby)
{
    sd_notifyf(false, "READY=1\nSTATUS=%s", is_standby ? "standby" : "active");
}

void systemd_notify_reloading(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64,
               (uint64_t)now.tv_sec * US_PER_SECOND + (uint64_t)now.tv_nsec / 1000);
}

void systemd_notify_stopping(void)
{
    sd_notify(false, "STOPPING=1");
}

void systemd_notify_busy(bool busy)
{
    uint64_t limit_us;

    if (busy)
        sd_notifyf(false, "EXTEND_TIMEOUT_USEC=%" PRIu64, BUSY_LIMIT_US);
    /* Without a watchdog, WATCHDOG_USEC would start one that nothing feeds. */
    if (sd_watchdog_enabled(false, &limit_us) > 0)
        sd_notifyf(false, "WATCHDOG_USEC=%" PRIu64, busy ? MAX(limit_us, BUSY_LIMIT_US) : limit_us);
}

static void on_watchdog_timer(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    sd_notify(false, "WATCHDOG=1");
}

enum rdzv_status systemd_feed_watchdog(struct loop *loop, struct event **out)
{
    uint64_t limit_us;

    *out = NULL;
    if (sd_watchdog_enabled(false, &limit_us) <= 0)
        return RDZV_OK;

    /* The period is below the usual half of the limit, so a stall may last most of the limit. */
    uint64_t period_us = MAX(limit_us / 8, 1000);
    struct timeval period = {.tv_sec = (time_t)(period_us / US_PER_SECOND),
                             .tv_usec = (suseconds_t)(period_us % US_PER_SECOND)};
    *out = event_new(loop->base, -1, EV_PERSIST, on_watchdog_timer, NULL);
    if (!*out || event_add(*out, &period) != 0)
        return rdzv_fail_nomem("the watchdog's timer");
    return RDZV_OK;
}
