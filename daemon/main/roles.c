/* SPDX-License-Identifier: MIT */
/* A daemon without the setting standby has one role for life: it is active. */
#include "daemon/main/roles.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/stderr_writer.h"
#include "daemon/journal/recover.h"
#include "daemon/main/http.h"
#include "daemon/main/signals.h"
#include "daemon/main/standby_checks.h"
#include "daemon/main/systemd.h"
#include "daemon/upgrade/handover.h"

static enum rdzv_status open_metrics(struct rdzvd *rdzvd)
{
    const struct service *service = &rdzvd->service;
    const char *address = service->settings.metrics_listen;

    return address ? http_open(service->loop, &rdzvd->standby, address, &rdzvd->http) : RDZV_OK;
}

/* Jobs depend on this daemon by now, so the port is no reason to fail. */
static void reopen_metrics(struct rdzvd *rdzvd)
{
    if (open_metrics(rdzvd) != RDZV_OK)
        log_line(&rdzvd->service.logger, RDZV_LOG_ERROR, "carrying on without metrics: %s",
                 rdzv_errmsg());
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

/* A standby says that it is ready once it has looked at the state folder. */
static enum rdzv_status begin_role(struct rdzvd *rdzvd, bool was_active)
{
    struct service *service = &rdzvd->service;
    enum rdzv_status status = signals_watch(rdzvd);

    if (status == RDZV_OK)
        status = systemd_feed_watchdog(service->loop, &rdzvd->watchdog);
    systemd_notify_busy(false);
    if (status != RDZV_OK)
        return status;
    if (service->loop->core->is_standby)
        return standby_start(&rdzvd->standby, service->loop, was_active);
    rdzvd->standby.attempt.expects_journal = true;
    warn_of_a_guessed_endpoint(service);
    log_line(&service->logger, RDZV_LOG_INFO, "ready");
    if (service->settings.standby)
        systemd_notify_role(false);
    else
        systemd_notify_ready();
    return RDZV_OK;
}

static enum rdzv_status start_alone(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;
    const char *path = service->settings.state_dir;
    struct journal_files files = JOURNAL_FILES_NONE;
    enum rdzv_status status = path ? state_dir_open(path, true, &files.folder) : RDZV_OK;

    /* Wait for the lock first: an exiting daemon that still holds it holds the listeners too. */
    if (status == RDZV_OK && path)
        status = state_dir_lock_locally(files.folder, RDZV_ESCAPED(rdzv_str(path)));
    if (status == RDZV_OK) {
        status = service_start(service);
        rdzvd->is_misconfigured = status == RDZV_ERR_INVALID;
    }
    if (status == RDZV_OK && path)
        return recover(service->loop, &service->settings, &files, &rdzvd->journal);
    journal_files_close(&files);
    return status;
}

static enum rdzv_status start_as_standby(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;
    enum rdzv_status status = standby_check_listeners(&service->settings);

    service->stands_by = true;
    if (status == RDZV_OK)
        status = service_start(service);
    rdzvd->is_misconfigured = status == RDZV_ERR_INVALID;
    if (status == RDZV_OK)
        standby_warn_of_taken_ports(&service->settings, &service->logger);
    if (status == RDZV_OK && !service->settings.advertise)
        log_line(&service->logger, RDZV_LOG_WARNING,
                 "jobs will be told only this node's address, and not find the other after a "
                 "takeover: set advertise to both, as in HEAD1,HEAD2");
    return status;
}

static enum rdzv_status start_afresh(struct rdzvd *rdzvd)
{
    enum rdzv_status status = systemd_inherit_sockets(&rdzvd->service);

    if (status == RDZV_OK)
        status = rdzvd->service.settings.standby ? start_as_standby(rdzvd) : start_alone(rdzvd);
    return status == RDZV_OK ? open_metrics(rdzvd) : status;
}

static void warn_of_kept_value(const struct service *service, const char *setting)
{
    log_line(&service->logger, RDZV_LOG_WARNING, "%s keeps its value: changing it needs a restart",
             setting);
}

static enum rdzv_status load_handover(struct service *service)
{
    struct rdzvd *rdzvd = container_of(service, struct rdzvd, service);
    struct settings *settings = &service->settings;
    bool wants_standby = settings->standby;

    service->loop->core->is_dry_run = rdzvd->upgrade_env.dry_run;

    enum rdzv_status status =
        handover_load(rdzvd->upgrade_env.handover, service->loop, settings, &rdzvd->journal);

    close(rdzvd->upgrade_env.handover);
    if (status == RDZV_OK && settings->standby != wants_standby)
        warn_of_kept_value(service, "standby");
    if (status == RDZV_OK && !settings->standby && !rdzvd->journal != !settings->state_dir)
        warn_of_kept_value(service, "state-dir");
    return status;
}

static enum rdzv_status check_key(const struct rdzvd *rdzvd, int folder)
{
    const struct service *service = &rdzvd->service;

    return shared_dir_check_key(folder, service->settings.state_dir,
                                &service->loop->credentials.key);
}

static enum rdzv_status check_new_settings(const struct rdzvd *rdzvd)
{
    const struct settings *settings = &rdzvd->service.settings;

    if (!settings->standby)
        return RDZV_OK;

    enum rdzv_status status = standby_check_settings(settings);
    if (status == RDZV_OK)
        status = standby_check_listeners(settings);
    return status == RDZV_OK && rdzvd->journal ? check_key(rdzvd, rdzvd->journal->files.folder)
                                               : status;
}

/* Ends with _exit(), since cleaning up would remove the running daemon's socket files. */
static _Noreturn void run_dry_run(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;

    service->settings.log_level = RDZV_LOG_ERROR;
    if (service_start(service) == RDZV_OK && check_new_settings(rdzvd) == RDZV_OK &&
        journal_check_room(rdzvd->journal) == RDZV_OK && upgrade_confirm_dry_run() == RDZV_OK)
        _exit(EXIT_SUCCESS);
    log_line(&service->logger, RDZV_LOG_ERROR, "dry run: %s", rdzv_errmsg());
    stderr_writer_stop();
    _exit(EXIT_FAILURE);
}

static enum rdzv_status start_from_handover(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;

    service->load_handover = load_handover;
    if (rdzvd->upgrade_env.dry_run)
        run_dry_run(rdzvd);

    enum rdzv_status status = service_start(service);
    service->load_handover = NULL;
    /* The old program had found the folder, so an empty one means that its storage is away. */
    rdzvd->standby.has_reached_folder = rdzvd->standby.attempt.expects_journal = true;
    if (status == RDZV_OK)
        reopen_metrics(rdzvd);
    return status;
}

enum rdzv_status role_start(struct rdzvd *rdzvd)
{
    enum rdzv_status status = upgrade_env_take(&rdzvd->upgrade_env);

    if (status == RDZV_OK && !rdzvd->upgrade_env.dry_run)
        systemd_notify_busy(true);
    if (status == RDZV_OK)
        status = rdzvd->upgrade_env.handover < 0 ? start_afresh(rdzvd) : start_from_handover(rdzvd);
    return status == RDZV_OK ? begin_role(rdzvd, false) : status;
}

bool role_stop(struct rdzvd *rdzvd)
{
    signals_unwatch(rdzvd);
    if (rdzvd->watchdog)
        event_free(rdzvd->watchdog);
    http_close(rdzvd->http);
    journal_close(rdzvd->journal);
    rdzvd->watchdog = NULL;
    rdzvd->http = NULL;
    rdzvd->journal = NULL;
    return standby_stop(&rdzvd->standby);
}

static enum rdzv_status replace_loop(struct rdzvd *rdzvd, bool stands_by)
{
    struct service *service = &rdzvd->service;

    role_stop(rdzvd); /* No attempt is under way. */
    service->stands_by = stands_by;

    enum rdzv_status status = service_stop_for_restart(service);
    if (status == RDZV_OK)
        status = service_start(service);
    if (status == RDZV_OK)
        reopen_metrics(rdzvd);
    return status;
}

enum rdzv_status role_step_down(struct rdzvd *rdzvd)
{
    log_line(&rdzvd->service.logger, RDZV_LOG_ERROR, "stepping down: %s", rdzv_errmsg());

    enum rdzv_status status = replace_loop(rdzvd, true);
    return status == RDZV_OK ? begin_role(rdzvd, true) : status;
}

enum rdzv_status role_take_over(struct rdzvd *rdzvd)
{
    struct service *service = &rdzvd->service;
    struct journal_files files;
    enum rdzv_status status = standby_finish(&rdzvd->standby, &files);

    rdzvd->is_misconfigured = status == RDZV_ERR_INVALID || status == RDZV_ERR_UNSUPPORTED;
    if (status != RDZV_OK)
        return status;
    log_line(&service->logger, RDZV_LOG_INFO, "taking over %s",
             RDZV_ESCAPED(rdzv_str(service->settings.state_dir)));
    systemd_notify_busy(true);
    status = replace_loop(rdzvd, false);
    if (status != RDZV_OK || rdzvd->wants_stop) {
        journal_files_close(&files);
        return status;
    }

    /* The new loop has read key-file again. */
    status = check_key(rdzvd, files.folder);
    if (status == RDZV_OK)
        status = recover(service->loop, &service->settings, &files, &rdzvd->journal);
    else
        journal_files_close(&files);
    if (status != RDZV_OK)
        return status == RDZV_ERR_SYSTEM ? role_step_down(rdzvd) : status;
    rdzvd->standby.takeovers++;
    service->settings.salvage = false; /* It was meant for the damage that was known then. */
    return begin_role(rdzvd, false);
}
