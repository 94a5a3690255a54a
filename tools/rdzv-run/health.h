/* SPDX-License-Identifier: MIT */
/* --health-check: a command that must succeed on a node before ranks start there. */
#pragma once

#include "tools/rdzv-run/daemon.h"

/** Run the check, if there is one. A failure goes to the daemon's log too, with its output. */
enum rdzv_status health_check(const struct daemon *daemon, const struct options *options);
