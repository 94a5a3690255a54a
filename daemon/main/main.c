/* SPDX-License-Identifier: MIT */
/* rdzvd's main(): runs the service, and adds signals, resource limits, recovery and upgrades. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/descriptor.h"
#include "common/error.h"
#include "common/stderr_writer.h"
#include "common/text.h"
#include "daemon/journal/recover.h"
#include "daemon/journal/state_dir.h"
#include "daemon/main/flags.h"
#include "daemon/main/http.h"
#include "daemon/main/log_output.h"
#include "daemon/main/systemd.h"
#include "daemon/upgrade/handover.h"
#include "daemon/upgrade/upgrade.h"

struct rdzvd {
    struct config config;
    struct service service;
    struct http *http;
    struct event *signals[NSIG];
    struct event *watchdog;
    char **argv;
    struct upgrade_env upgrade_env;
    struct journal *journal;
    bool wants_stop;
    bool is_misconfigured;
};

static void on_stop(evutil_socket_t signal_number, short events, void *context)
{
    struct rdzvd *rdzvd = context;

    (void)events;
    log_line(&rdzvd->service.logger, RDZV_LOG_INFO, "stopping on %s",
             signal_number == SIGINT ? "SIGINT" : "SIGTERM");
    systemd_notify_stopping();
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
 * caught would be lost in the exec, so the loop runs one more turn before serve() upgrades.
 */
static void on_upgrade(evutil_socket_t signal_number, short events, void *context)
{
    struct loop *loop = ((struct rdzvd *)context)->service.loop;

    (void)signal_number, (void)events;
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

/* Blocks SIGHUP and SIGUSR2, which would kill the daemon while it has no handlers for them. */
static void defer_signals(void)
{
    sigset_t deferred;

    sigemptyset(&deferred);
    for (size_t i = 0; i < ARRAY_SIZE(signal_table); i++) {
        if (signal_table[i].handle != on_stop)
            sigaddset(&deferred, signal_table[i].number);
    }
    sigprocmask(SIG_BLOCK, &deferred, NULL);
}

static enum rdzv_status watch_signals(struct rdzvd *rdzvd)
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

/* Each rank needs a descriptor, and the usual soft limit is 1,024. */
static void raise_descriptor_limit(const struct logger *logger)
{
    if (rdzv_raise_descriptor_limit())
        return;
    rdzv_set_errmsg_errno("raise the limit on open files");
    log_line(logger, RDZV_LOG_WARNING, "%s", rdzv_errmsg());
}

static enum rdzv_status take_over(struct service *service)
{
    struct rdzvd *rdzvd = container_of(service, struct rdzvd, service);

    service->loop->core->is_dry_run = rdzvd->upgrade_env.dry_run;

    enum rdzv_status status = handover_load(rdzvd->upgrade_env.handover, service->loop,
                                            &service->settings, &rdzvd->journal);

    close(rdzvd->upgrade_env.handover);
    if (status == RDZV_OK && !rdzvd->journal != !service->settings.state_dir)
        log_line(&service->logger, RDZV_LOG_WARNING,
                 "state-dir keeps its value: changing it needs a restart");
    return status;
}

/* Ends with _exit(), since cleaning up would remove the running daemon's socket files. */
static _Noreturn void run_dry_run(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;

    service->settings.log_level = RDZV_LOG_ERROR;
    if (service_start(service) == RDZV_OK && journal_check_room(rdzvd->journal) == RDZV_OK &&
        upgrade_confirm_dry_run() == RDZV_OK)
        _exit(EXIT_SUCCESS);
    log_line(&service->logger, RDZV_LOG_ERROR, "dry run: %s", rdzv_errmsg());
    stderr_writer_stop();
    _exit(EXIT_FAILURE);
}

static enum rdzv_status start_afresh(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;
    enum rdzv_status status = systemd_inherit_sockets(service);
    int folder = -1;

    /* Wait for the lock first: an exiting daemon that still holds it holds the listeners too. */
    if (status == RDZV_OK && service->settings.state_dir)
        status = state_dir_open(service->settings.state_dir, &folder);
    if (status != RDZV_OK)
        return status;
    status = service_start(service);
    rdzvd->is_misconfigured = status == RDZV_ERR_INVALID;
    if (status == RDZV_OK && folder >= 0)
        status = recover(service->loop, &service->settings, folder, &rdzvd->journal);
    else if (folder >= 0)
        close(folder);
    if (status == RDZV_OK && service->settings.metrics_listen)
        status = http_open(service->loop, service->settings.metrics_listen, &rdzvd->http);
    return status;
}

static enum rdzv_status start_from_handover(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;

    service->take_over = take_over;
    if (rdzvd->upgrade_env.dry_run)
        run_dry_run(rdzvd);

    enum rdzv_status status = service_start(service);
    /* The dry run could not test this port, and failing now would end every job. */
    if (status == RDZV_OK && service->settings.metrics_listen &&
        http_open(service->loop, service->settings.metrics_listen, &rdzvd->http) != RDZV_OK)
        log_line(&service->logger, RDZV_LOG_ERROR, "carrying on without metrics: %s",
                 rdzv_errmsg());
    return status;
}

/* A wildcard listener advertises this host's name, which other machines may not resolve. */
static void warn_of_a_guessed_endpoint(const struct service *service)
{
    char host[RDZV_HOST_MAX] = "";
    const char *endpoint = service->loop->endpoint;

    if (service->settings.advertise || gethostname(host, sizeof(host) - 1) != 0)
        return;
    if (strncmp(endpoint, host, strlen(host)) == 0 && endpoint[strlen(host)] == ':')
        log_line(&service->logger, RDZV_LOG_WARNING,
                 "jobs are told to use %s: if other machines cannot resolve that, set advertise",
                 RDZV_ESCAPED(rdzv_str(endpoint)));
}

static enum rdzv_status start(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;

    /* The log's reader may go away, and the journal may reach RLIMIT_FSIZE. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    raise_descriptor_limit(&service->logger);

    enum rdzv_status status = upgrade_env_take(&rdzvd->upgrade_env);
    if (status == RDZV_OK && !rdzvd->upgrade_env.dry_run)
        systemd_notify_busy(true);
    if (status == RDZV_OK)
        status = rdzvd->upgrade_env.handover < 0 ? start_afresh(rdzvd) : start_from_handover(rdzvd);
    if (status == RDZV_OK)
        status = watch_signals(rdzvd);
    if (status == RDZV_OK)
        status = systemd_feed_watchdog(service->loop, &rdzvd->watchdog);
    systemd_notify_busy(false);
    return status;
}

/* The loop stops either for good or for an upgrade, and only a failed upgrade comes back here. */
static enum rdzv_status serve(struct rdzvd *rdzvd)
{
    struct loop *loop = rdzvd->service.loop;
    const struct upgrade upgrade = {rdzvd->argv, loop, rdzvd->journal, log_output_hand_over};
    enum rdzv_status status;

    while ((status = loop_run(loop)) == RDZV_OK && !rdzvd->wants_stop) {
        systemd_notify_busy(true);
        upgrade_in_place(&upgrade);
        systemd_notify_busy(false);
        log_line(loop->logger, RDZV_LOG_ERROR, "not upgraded, and nothing has changed: %s",
                 rdzv_errmsg());
        loop->stopping = false;
        block_signals(false);
    }
    return status;
}

static int run(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;
    enum rdzv_status status = start(rdzvd);

    if (status == RDZV_OK) {
        warn_of_a_guessed_endpoint(service);
        log_line(&service->logger, RDZV_LOG_INFO, "ready");
        systemd_notify_ready();
        status = serve(rdzvd);
    }
    if (status == RDZV_OK)
        return EXIT_SUCCESS;
    log_line(&service->logger, RDZV_LOG_ERROR, "%s", rdzv_errmsg());
    return rdzvd->is_misconfigured ? EXIT_USAGE : EXIT_FAILURE;
}

/* Returns an exit status, or KEEP_GOING. */
static int configure(struct rdzvd *rdzvd, int argc, char **argv)
{
    int result = flags_parse(argc, argv, &rdzvd->config);

    if (result != KEEP_GOING)
        return result;
    if (config_load(&rdzvd->config, &rdzvd->service.settings) != RDZV_OK ||
        (rdzvd->config.check_only &&
         credentials_check_settings(&rdzvd->service.settings) != RDZV_OK)) {
        log_line(&rdzvd->service.logger, RDZV_LOG_ERROR, "%s", rdzv_errmsg());
        return EXIT_USAGE;
    }
    return rdzvd->config.check_only ? EXIT_SUCCESS : KEEP_GOING;
}

static void finish(struct rdzvd *rdzvd)
{
    defer_signals();
    for (size_t i = 0; i < ARRAY_SIZE(rdzvd->signals); i++) {
        if (rdzvd->signals[i])
            event_free(rdzvd->signals[i]);
    }
    if (rdzvd->watchdog)
        event_free(rdzvd->watchdog);
    http_close(rdzvd->http);
    journal_close(rdzvd->journal);
    service_finish(&rdzvd->service);
    config_free(&rdzvd->config);
}

int main(int argc, char **argv)
{
    struct rdzvd rdzvd = {.argv = argv};

    if (!rdzv_reserve_standard_descriptors()) {
        perror("rdzvd: open /dev/null");
        return EXIT_FAILURE;
    }
    defer_signals();
    if (log_output_start() != RDZV_OK) {
        fprintf(stderr, "rdzvd: %s\n", rdzv_errmsg());
        return EXIT_FAILURE;
    }
    service_init(&rdzvd.service, log_output_write, NULL);

    int result = configure(&rdzvd, argc, argv);
    if (result == KEEP_GOING)
        result = run(&rdzvd);
    finish(&rdzvd);
    stderr_writer_stop();
    return result;
}
