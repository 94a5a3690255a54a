/* SPDX-License-Identifier: MIT */
/* rdzvd's command line. */
#pragma once

#include "daemon/main/config.h"

enum {
    EXIT_USAGE = 2,
    KEEP_GOING = -1
};

/** Returns KEEP_GOING, or an exit status after printing what was asked for or what is wrong. */
int flags_parse(int argc, char **argv, struct config *config);
