/* SPDX-License-Identifier: MIT */
/* Replaces the running program under the same process ID. */
#pragma once

#include "daemon/journal/journal.h"

struct upgrade {
    char **argv; /* The program is found as a shell would find argv[0]. */
    struct loop *loop;
    struct journal *journal; /* May be NULL. */
    void (*before_exec)(void);
};

/**
 * Call it between turns of the loop, with signals blocked. It returns only if it failed, and then
 * nothing has changed.
 */
enum rdzv_status upgrade_in_place(const struct upgrade *upgrade);

/** How the new program learns of its part. */
struct upgrade_env {
    int handover; /* -1 for an ordinary start. */
    bool dry_run;
};

/**
 * Read it from the environment, and remove it from there. A dry run's memory is limited to what is
 * left, so that it fails instead of bringing on the out-of-memory killer.
 */
enum rdzv_status upgrade_env_take(struct upgrade_env *out);

/** Tell the running daemon that the dry run has loaded everything. */
enum rdzv_status upgrade_confirm_dry_run(void);
