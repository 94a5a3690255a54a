/* SPDX-License-Identifier: MIT */
/* What the kernel says of a rank's processes. It only reads /proc. */
#pragma once

#include <sys/types.h>

#include "common/report.h"

struct rdzv_process_view {
    enum rdzv_rank_state state; /* Running, stopped, blocked or ended. */
    pid_t pid; /* Of the rank's program: the process, or what it is a wrapper of. */
    char note[RDZV_REPORT_TEXT_MAX + 1]; /* As in a rank's report; may be empty. */
};

/**
 * Look at @p pid and its descendants, since a script may wrap the program and workers may serve it.
 * A rank counts as blocked only if several looks in a row agree, so this may take some
 * milliseconds. It never waits for the process itself. The state is the program's: a worker or a
 * wrapper that is stopped or blocked only gives a running rank a note.
 */
void rdzv_inspect_process(pid_t pid, struct rdzv_process_view *out);
