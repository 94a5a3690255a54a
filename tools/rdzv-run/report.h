/* SPDX-License-Identifier: MIT */
/* The launcher's own messages and exit statuses. */
#pragma once

#include <rdzv/rdzv.h>

#include "common/util.h"

/* Programs tend to avoid those from 124 up, since timeout(1), env(1) and the shell use them. */
enum {
    EXIT_USAGE = 2,
    EXIT_HUNG = 124,
    EXIT_LAUNCHER = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127,
    EXIT_SIGNAL_BASE = 128,
};

/** From now until report_stop(), a reader of standard error that stalls cannot hold us up. */
enum rdzv_status report_start(void);

/** Call it once no other thread can report. */
void report_stop(void);

/** Print a line to standard error in one write, so that the ranks' output cannot split it. */
void report(const char *format, ...) PRINTF_LIKE(1);

/** Print the first line of @p text as a message, and indent the others under it. */
void report_lines(const char *text);

/** This host's name, escaped for messages. For the main thread. */
const char *own_host_name(void);

/** The status that a shell would give to @p wait_status. */
int exit_status_of(int wait_status);

enum {
    END_TEXT_MAX = 96
};

/** "exited with status 3" or "was killed by signal 9 (Killed)". Returns @p out. */
char *describe_end(char out[END_TEXT_MAX], int wait_status);
