/* SPDX-License-Identifier: MIT */
/* The state of the rdzvd process. */
#pragma once

#include <signal.h>

#include "daemon/main/config.h"
#include "daemon/main/standby.h"
#include "daemon/service.h"
#include "daemon/upgrade/upgrade.h"

struct rdzvd {
    struct config config;
    struct service service;
    char **argv;
    struct upgrade_env upgrade_env;
    struct standby standby;
    bool wants_stop, wants_upgrade;
    bool is_misconfigured;

    /* These belong to the service's loop, which is replaced when the daemon changes its role. */
    struct journal *journal;
    struct http *http;
    struct event *signals[NSIG];
    struct event *watchdog;
};
