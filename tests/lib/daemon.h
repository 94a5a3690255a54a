/* SPDX-License-Identifier: MIT */
/* A real rdzvd for one test. */
#pragma once

#include "tests/lib/process.h"

struct daemon {
    struct process *process; /* Its log is process->err. */
    const char *endpoint;    /* Of the first listener. Both live until the test ends. */
    const char *variable;    /* "RDZV_ENDPOINT=...", for a program's environment. */
};

/**
 * Start rdzvd and wait until it is ready.
 * @param flags NULL, or ARGS("--peer-timeout", "1s"). Without a "--listen" among them, it listens
 *              on a loopback port that the kernel picks.
 */
struct daemon daemon_start(const char *const *flags);

/** The same, with control over its environment. */
struct daemon daemon_start_with(const char *const *flags, const struct process_options *options);

/** Stop it with SIGTERM, and require exit status 0, which a sanitizer's finding would spoil. */
void daemon_stop(struct daemon *daemon);

/** Kill it, as a crash would. */
void daemon_kill(struct daemon *daemon);

/** Suspend it, so that all that is sent until daemon_let_go() is there when it next looks. */
void daemon_hold(const struct daemon *daemon);

void daemon_let_go(const struct daemon *daemon);
