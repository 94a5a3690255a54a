/* SPDX-License-Identifier: MIT */
/* Readiness, the watchdog, inherited sockets and the journal's levels. */
#include "daemon/program/systemd.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "common/error.h"
#include "common/text.h"

#define US_PER_SECOND UINT64_C(1000000)

static void log_to_stderr(void *context, enum rdzv_log_level level, const char *line)
{
    (void)context;
    if (level == RDZV_LOG_INFO)
        fprintf(stderr, "%s\n", line);
    else
        fprintf(stderr, "%s: %s\n", rdzv_log_level_name(level), line);
}

static void log_to_journal(void *context, enum rdzv_log_level level, const char *line)
{
    static const char *const prefixes[] = {
        [RDZV_LOG_ERROR] = SD_ERR,
        [RDZV_LOG_WARNING] = SD_WARNING,
        [RDZV_LOG_INFO] = SD_INFO,
        [RDZV_LOG_DEBUG] = SD_DEBUG,
    };

    (void)context;
    fprintf(stderr, "%s%s\n", prefixes[level], line);
}

/* The variable alone proves nothing: a desktop's shells inherit it, and write to a terminal. */
static bool stderr_is_the_journal(void)
{
    const char *journal = getenv("JOURNAL_STREAM");
    struct stat file;
    char ours[48];

    if (!journal || fstat(STDERR_FILENO, &file) != 0)
        return false;
    snprintf(ours, sizeof(ours), "%ju:%ju", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino);
    return strcmp(ours, journal) == 0;
}

rdzv_log_fn *systemd_choose_log(void)
{
    return stderr_is_the_journal() ? log_to_journal : log_to_stderr;
}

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
    }
    service->first_inherited_fd = SD_LISTEN_FDS_START;
    service->inherited_fd_count = count;
    return RDZV_OK;
}

/* If a notification is lost, the manager's own timeouts deal with it. */

void systemd_notify_ready(void)
{
    sd_notify(false, "READY=1");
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

void systemd_notify_alive(void)
{
    sd_notify(false, "WATCHDOG=1");
}

static void on_feeding_time(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events, (void)context;
    systemd_notify_alive();
}

enum rdzv_status systemd_feed_watchdog(struct loop *loop, struct event **out)
{
    uint64_t limit_us;

    *out = NULL;
    if (sd_watchdog_enabled(false, &limit_us) <= 0)
        return RDZV_OK;

    /* More often than the usual half, which leaves an upgrade in place most of the limit. */
    uint64_t period_us = MAX(limit_us / 8, 1000);
    struct timeval period = {.tv_sec = (time_t)(period_us / US_PER_SECOND),
                             .tv_usec = (suseconds_t)(period_us % US_PER_SECOND)};
    *out = event_new(loop->base, -1, EV_PERSIST, on_feeding_time, NULL);
    if (!*out || event_add(*out, &period) != 0)
        return rdzv_fail_nomem("the watchdog's timer");
    systemd_notify_alive();
    return RDZV_OK;
}
