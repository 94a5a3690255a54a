/* SPDX-License-Identifier: MIT */
/* Hot upgrade: replaces the running program by exec, keeping its process ID, state and sockets. */
#pragma once

#include "daemon/journal/journal.h"

struct upgrade {
    char **argv; /* The program is found as a shell would find argv[0]. */
    struct loop *loop;
    struct journal *journal; /* May be NULL. */
    void (*before_exec)(void);
};

/**
 * Call this between turns of the loop, with signals blocked. It returns only on failure, and then
 * nothing has changed.
 */
enum rdzv_status upgrade_in_place(const struct upgrade *upgrade);

/** What the old program tells the new one through the environment. */
struct upgrade_env {
    int handover; /* -1 for an ordinary start. */
    bool dry_run;
};

/**
 * Read the upgrade's variables, and unset them. In a dry run, also limit this process to the memory
 * that is left, so that it fails instead of triggering the out-of-memory killer.
 */
enum rdzv_status upgrade_env_take(struct upgrade_env *out);

/** Tell the running daemon that the dry run has loaded everything. */
enum rdzv_status upgrade_confirm_dry_run(void);
