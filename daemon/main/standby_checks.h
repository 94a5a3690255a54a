/* SPDX-License-Identifier: MIT */
/* Finds at the start of a daemon with standby the settings that would spoil its takeover. */
#pragma once

#include "daemon/net/loop.h"

/** Refuse settings with which a takeover would lose data. */
enum rdzv_status standby_check_settings(const struct settings *settings);

/** Refuse addresses that this machine could not listen on. Names may block, as they may below. */
enum rdzv_status standby_check_listeners(const struct settings *settings);

/** Warn of ports that are in use, which is right only if the active daemon has them. */
void standby_warn_of_taken_ports(const struct settings *settings, const struct logger *logger);

/** The advertised addresses at which only an active daemon listens. There may be none. */
void standby_list_others(const struct loop *loop, struct rdzv_endpoint *out);
