/* SPDX-License-Identifier: MIT */
/* The signals that stop, reload and upgrade rdzvd. */
#pragma once

#include "daemon/main/rdzvd.h"

/** Block SIGHUP and SIGUSR2, which would kill the daemon while it has no handlers for them.
 */
void signals_defer(void);

void signals_unblock(void);

/** Handle them on the service's loop, and unblock them. SIGUSR2 blocks them all again. */
enum rdzv_status signals_watch(struct rdzvd *rdzvd);

/** Undo signals_watch(), if it was called. An upgrade that was asked for stays pending. */
void signals_unwatch(struct rdzvd *rdzvd);
