/* SPDX-License-Identifier: MIT */
/* Starts rdzvd, and learns its address from its log. */
#include "tests/lib/daemon.h"

#include <signal.h>

#include "tests/lib/files.h"
#include "tests/lib/suite.h"

enum {
    ARGUMENTS_MAX = 64
};

struct daemon daemon_start_with(const char *const *flags, const struct process_options *options)
{
    const char *argv[ARGUMENTS_MAX] = {RDZVD};
    size_t count = 1;
    bool listens = false;

    for (; flags && *flags; flags++) {
        ck_assert_uint_lt(count, ARGUMENTS_MAX - 3);
        listens |= strcmp(*flags, "--listen") == 0;
        argv[count++] = *flags;
    }
    if (!listens) {
        argv[count++] = "--listen";
        argv[count] = "127.0.0.1:0";
    }

    struct daemon daemon = {.process = process_start(argv, options)};
    daemon.endpoint = process_wait_line(daemon.process, "listening on ");
    daemon.variable = formatted("RDZV_ENDPOINT=%s", daemon.endpoint);
    process_wait_line(daemon.process, "ready");
    return daemon;
}

struct daemon daemon_start(const char *const *flags)
{
    return daemon_start_with(flags, NULL);
}

void daemon_stop(struct daemon *daemon)
{
    process_signal(daemon->process, SIGTERM);
    assert_exits(daemon->process, 0);
    daemon_kill(daemon);
}

void daemon_kill(struct daemon *daemon)
{
    process_free(daemon->process);
    daemon->process = NULL;
}

void daemon_hold(const struct daemon *daemon)
{
    process_suspend(daemon->process);
}

void daemon_let_go(const struct daemon *daemon)
{
    ck_assert_int_eq(kill(daemon->process->pid, SIGCONT), 0);
}
