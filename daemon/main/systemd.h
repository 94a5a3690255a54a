/* SPDX-License-Identifier: MIT */
/* systemd's socket activation, readiness and watchdog. Without systemd, these calls do nothing. */
#pragma once

#include "daemon/service.h"

/** Give @p service the sockets that systemd has opened. Call this before service_start(). */
enum rdzv_status systemd_inherit_sockets(struct service *service);

void systemd_notify_ready(void);

/** Like systemd_notify_ready(), with the role for `systemctl status`. */
void systemd_notify_role(bool is_standby);

void systemd_notify_reloading(void);
void systemd_notify_stopping(void);

/**
 * Call with true before, and with false after, a start or an upgrade, which blocks the loop while
 * the state loads. In between, systemd's start timeout and watchdog allow half an hour.
 */
void systemd_notify_busy(bool busy);

/** Feed the watchdog from the loop. @p out gets an event to free, or NULL if there is none. */
enum rdzv_status systemd_feed_watchdog(struct loop *loop, struct event **out);
