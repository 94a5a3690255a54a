/* SPDX-License-Identifier: MIT */
/* What rdzvd and a service manager tell each other. Without one, all of this does nothing. */
#pragma once

#include "daemon/service.h"

/** Writes to standard error, and marks the level in the journal's way if that leads there. */
rdzv_log_fn *systemd_choose_log(void);

/** Give @p service the sockets that the manager has opened for it, before it starts. */
enum rdzv_status systemd_inherit_sockets(struct service *service);

void systemd_notify_ready(void);
void systemd_notify_reloading(void);
void systemd_notify_stopping(void);

/** Feed the watchdog once, for work that keeps the loop from running. */
void systemd_notify_alive(void);

/** Feed the watchdog from the loop. @p out gets an event to free, or NULL if there is none. */
enum rdzv_status systemd_feed_watchdog(struct loop *loop, struct event **out);
