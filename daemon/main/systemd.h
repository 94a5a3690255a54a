/* SPDX-License-Identifier: MIT */
/* What rdzvd and a service manager tell each other. Without one, all of this does nothing. */
#pragma once

#include "daemon/service.h"

/** Give @p service the sockets that the manager has opened for it, before it starts. */
enum rdzv_status systemd_inherit_sockets(struct service *service);

void systemd_notify_ready(void);
void systemd_notify_reloading(void);
void systemd_notify_stopping(void);

/**
 * Bracket work that keeps the loop from running for as long as the state takes to load: a start or
 * an upgrade. Meanwhile the start's timeout and the watchdog allow half an hour.
 */
void systemd_notify_busy(bool busy);

/** Feed the watchdog from the loop. @p out gets an event to free, or NULL if there is none. */
enum rdzv_status systemd_feed_watchdog(struct loop *loop, struct event **out);
