/* SPDX-License-Identifier: MIT */
/* rdzvd's main(): reads the settings, and runs the loop between upgrades and changes of role. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/descriptor.h"
#include "common/stderr_writer.h"
#include "daemon/main/flags.h"
#include "daemon/main/log_output.h"
#include "daemon/main/roles.h"
#include "daemon/main/signals.h"
#include "daemon/main/standby_checks.h"
#include "daemon/main/systemd.h"

enum {
    /* The default of max-owner-clients. Their table takes 2 MiB of the kernel's memory. */
    EXPECTED_DESCRIPTORS = 256 * 1024
};

/*
 * Each rank needs a descriptor, and the usual soft limit is 1,024. Once a process has threads, each
 * doubling of its table of descriptors waits out an RCU grace period, which would stall every job
 * for tens of milliseconds. The table never shrinks, so it is grown before the first thread.
 */
static void make_room_for_descriptors(void)
{
    if (!rdzv_raise_descriptor_limit())
        perror("rdzvd: raise the limit on open files");

    int highest =
        fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, MIN(getdtablesize(), EXPECTED_DESCRIPTORS) - 1);
    if (highest >= 0)
        close(highest);
}

/* Returns only if the upgrade has failed. */
static void upgrade(struct rdzvd *rdzvd)
{
    struct loop *loop = rdzvd->service.loop;

    systemd_notify_busy(true);
    upgrade_in_place(&(struct upgrade){rdzvd->argv, loop, rdzvd->journal, log_output_hand_over});
    systemd_notify_busy(false);
    log_line(loop->logger, RDZV_LOG_ERROR, "not upgraded, and nothing has changed: %s",
             rdzv_errmsg());
    loop->stopping = rdzvd->wants_upgrade = false;
    signals_unblock();
}

static bool may_step_down(const struct rdzvd *rdzvd)
{
    return rdzvd->service.settings.standby && rdzvd->journal && rdzvd->journal->has_failed;
}

static enum rdzv_status serve(struct rdzvd *rdzvd)
{
    enum rdzv_status status = RDZV_OK;

    while (status == RDZV_OK && !rdzvd->wants_stop) {
        status = loop_run(rdzvd->service.loop);
        if (rdzvd->wants_stop)
            break;
        if (status != RDZV_OK)
            status = may_step_down(rdzvd) ? role_step_down(rdzvd) : status;
        else if (rdzvd->standby.has_ended)
            status = role_take_over(rdzvd);
        else
            upgrade(rdzvd);
    }
    return status;
}

static int run(struct rdzvd *rdzvd)
{
    const struct logger *logger = &rdzvd->service.logger;

    /* The log's reader may go away, and the journal may reach RLIMIT_FSIZE. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    enum rdzv_status status = role_start(rdzvd);
    if (status == RDZV_OK)
        status = serve(rdzvd);
    if (status == RDZV_OK)
        return EXIT_SUCCESS;
    log_line(logger, RDZV_LOG_ERROR, "%s", rdzv_errmsg());
    return rdzvd->is_misconfigured ? EXIT_USAGE : EXIT_FAILURE;
}

static enum rdzv_status check(const struct settings *settings)
{
    return settings->standby ? standby_check_listeners(settings)
                             : credentials_check_settings(settings);
}

/* Returns an exit status, or KEEP_GOING. */
static int configure(struct rdzvd *rdzvd, int argc, char **argv)
{
    int result = flags_parse(argc, argv, &rdzvd->config);

    if (result != KEEP_GOING)
        return result;
    if (config_load(&rdzvd->config, &rdzvd->service.settings) != RDZV_OK ||
        (rdzvd->config.check_only && check(&rdzvd->service.settings) != RDZV_OK)) {
        log_line(&rdzvd->service.logger, RDZV_LOG_ERROR, "%s", rdzv_errmsg());
        return EXIT_USAGE;
    }
    return rdzvd->config.check_only ? EXIT_SUCCESS : KEEP_GOING;
}

int main(int argc, char **argv)
{
    struct rdzvd rdzvd = {.argv = argv};

    if (!rdzv_reserve_standard_descriptors()) {
        perror("rdzvd: open /dev/null");
        return EXIT_FAILURE;
    }
    signals_defer();
    make_room_for_descriptors();
    if (log_output_start() != RDZV_OK) {
        fprintf(stderr, "rdzvd: %s\n", rdzv_errmsg());
        return EXIT_FAILURE;
    }
    service_init(&rdzvd.service, log_output_write, NULL);

    int result = configure(&rdzvd, argc, argv);
    if (result == KEEP_GOING)
        result = run(&rdzvd);
    if (!role_stop(&rdzvd)) {
        stderr_writer_stop();
        _exit(result);
    }
    service_finish(&rdzvd.service);
    config_free(&rdzvd.config);
    stderr_writer_stop();
    return result;
}
