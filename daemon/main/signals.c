/* SPDX-License-Identifier: MIT */
/* Handles signals on the loop, and loses none while the loop or the program is replaced. */
#include "daemon/main/signals.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/stderr_writer.h"
#include "common/text.h"
#include "daemon/main/systemd.h"

enum {
    STALL_POLL_US = 250 * 1000
};

static void on_stop(evutil_socket_t signal_number, short events, void *context)
{
    struct rdzvd *rdzvd = context;

    (void)events;
    log_line(&rdzvd->service.logger, RDZV_LOG_INFO, "stopping on %s",
             signal_number == SIGINT ? "SIGINT" : "SIGTERM");
    systemd_notify_stopping();
    /* An orderly stop would wait for the storage. All that was answered is stored already. */
    if (rdzvd->service.loop->own_delay.has_long_lapse) {
        stderr_writer_stop();
        _exit(EXIT_SUCCESS);
    }
    rdzvd->wants_stop = true;
    rdzvd->service.loop->stopping = true;
}

static void on_reload(evutil_socket_t signal_number, short events, void *context)
{
    struct rdzvd *rdzvd = context;
    struct service *service = &rdzvd->service;

    (void)signal_number, (void)events;
    systemd_notify_reloading();
    if (config_reload(&rdzvd->config, &service->settings, &service->logger) == RDZV_OK) {
        service->logger.level = service->settings.log_level;
        log_line(&service->logger, RDZV_LOG_INFO, "reloaded %s",
                 RDZV_ESCAPED(rdzv_str(rdzvd->config.path)));
    } else {
        log_line(&service->logger, RDZV_LOG_ERROR, "kept the old settings: %s", rdzv_errmsg());
    }
    systemd_notify_ready();
}

static void block_signals(bool blocked)
{
    sigset_t set;

    (blocked ? sigfillset : sigemptyset)(&set);
    pthread_sigmask(SIG_SETMASK, &set, NULL);
}

/*
 * Blocked signals stay pending for whichever program carries on. A signal that libevent has already
 * caught would be lost in the exec, so the loop runs one more turn before the upgrade.
 */
static void on_upgrade(evutil_socket_t signal_number, short events, void *context)
{
    struct rdzvd *rdzvd = context;
    struct loop *loop = rdzvd->service.loop;

    (void)signal_number;
    rdzvd->wants_upgrade = true;
    /* The upgrade would wait for the storage with the loop stopped, and the watchdog put off. */
    if (loop->own_delay.has_long_lapse) {
        if (events & EV_SIGNAL)
            log_line(loop->logger, RDZV_LOG_WARNING, "the upgrade waits for the storage");
        if (event_base_once(loop->base, -1, EV_TIMEOUT, on_upgrade, rdzvd,
                            &(struct timeval){.tv_usec = STALL_POLL_US}) == 0)
            return;
    }
    block_signals(true);
    if (event_base_once(loop->base, -1, EV_TIMEOUT, loop_on_stop, loop,
                        &(struct timeval){.tv_usec = 1}) != 0)
        loop->stopping = true;
}

static const struct {
    int number;
    event_callback_fn handle;
} signal_table[] = {
    {SIGTERM, on_stop},
    {SIGINT, on_stop},
    {SIGHUP, on_reload},
    {SIGUSR2, on_upgrade},
};

/* @p how is as for pthread_sigmask(). */
static void block_all_but_stops(int how)
{
    sigset_t deferred;

    sigemptyset(&deferred);
    for (size_t i = 0; i < ARRAY_SIZE(signal_table); i++) {
        if (signal_table[i].handle != on_stop)
            sigaddset(&deferred, signal_table[i].number);
    }
    pthread_sigmask(how, &deferred, NULL);
}

void signals_defer(void)
{
    block_all_but_stops(SIG_BLOCK);
}

void signals_unblock(void)
{
    block_signals(false);
}

enum rdzv_status signals_watch(struct rdzvd *rdzvd)
{
    for (size_t i = 0; i < ARRAY_SIZE(signal_table); i++) {
        int number = signal_table[i].number;

        rdzvd->signals[number] =
            evsignal_new(rdzvd->service.loop->base, number, signal_table[i].handle, rdzvd);
        if (!rdzvd->signals[number] || event_add(rdzvd->signals[number], NULL) != 0)
            return rdzv_fail_errno("watch signal %d", number);
    }
    block_signals(false); /* An upgrade leaves every signal blocked. */
    return RDZV_OK;
}

/* Between two loops no client is served, and the storage may hold up an orderly stop for ever. */
static void stop_at_once(int signal_number)
{
    (void)signal_number;
    _exit(EXIT_SUCCESS);
}

void signals_unwatch(struct rdzvd *rdzvd)
{
    if (!rdzvd->signals[signal_table[0].number])
        return;
    /* Run the handlers of the signals that libevent has already caught. */
    block_signals(true);
    event_base_loop(rdzvd->service.loop->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    for (size_t i = 0; i < ARRAY_SIZE(rdzvd->signals); i++) {
        if (rdzvd->signals[i])
            event_free(rdzvd->signals[i]);
        rdzvd->signals[i] = NULL;
    }
    if (rdzvd->wants_upgrade)
        raise(SIGUSR2);
    rdzvd->wants_upgrade = false;
    if (!rdzvd->wants_stop) {
        signal(SIGTERM, stop_at_once);
        signal(SIGINT, stop_at_once);
    }
    block_all_but_stops(SIG_SETMASK);
}
