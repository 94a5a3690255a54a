/* SPDX-License-Identifier: MIT */
/* Finds where among this process's ancestors some of its variables came from. */
#pragma once

#include <stddef.h>
#include <sys/types.h>

/** The oldest process that was started with the variables, at the values that they have here. */
struct rdzv_origin {
    int depth;    /* 1 for this process, 2 for its parent, and so on; 0 if none is to be seen. */
    pid_t pid;    /* With an age of 0, this process. */
    pid_t parent; /* Which is the launcher, if a launcher set them; 0 if it is not to be seen. */
};

/**
 * Processes of other users and of outer PID namespaces cannot be seen, and count as not having the
 * variables.
 * @param names NULL entries, and variables that are not set here, are ignored.
 */
struct rdzv_origin rdzv_find_origin(const char *const *names, size_t count);

/** 0 at the top of the tree, and -1 if @p pid is gone or hidden. It allocates nothing. */
pid_t rdzv_parent_of(pid_t pid);

/** Read the start of a command line, with spaces between its words; "" if it cannot be read. */
char *rdzv_read_command_line(pid_t pid, char *out, size_t capacity);
