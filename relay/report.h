/* SPDX-License-Identifier: MIT */
/* The relay's messages, on a standard error that nobody may be reading. */
#pragma once

#include "common/util.h"

/** Print a line, within a rate limit, since any peer can provoke some of them. */
void report(const char *format, ...) PRINTF_LIKE(1);
