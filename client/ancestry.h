/* SPDX-License-Identifier: MIT */
/* Finds the ancestor from which this process has inherited a set of environment variables. */
#pragma once

#include "common/proc.h"

/** The oldest process that was started with the variables, at the values that they have here. */
struct rdzv_origin {
    int depth;    /* 1 for this process, 2 for its parent, and so on; 0 if none is visible. */
    pid_t pid;    /* This process if the depth is 0. */
    pid_t parent; /* The launcher, if a launcher set the variables. Not positive if hidden. */
};

/**
 * Processes of other users and of outer PID namespaces cannot be seen, and count as not having the
 * variables.
 * @param names NULL entries, and variables that are not set here, are ignored.
 */
struct rdzv_origin rdzv_find_origin(const char *const *names, size_t count);

/** Read the start of a command line, with spaces between its words; "" if it cannot be read. */
char *rdzv_read_command_line(pid_t pid, char *out, size_t capacity);
