/* SPDX-License-Identifier: MIT */
/*
 * Signals every process below this one, whatever group or session it has moved to. The caller must
 * be a subreaper, so that orphans stay below it. Nothing here allocates, so it is safe after fork.
 */
#pragma once

#include <sys/types.h>

/** The child of @p ancestor that @p pid is, or descends from. 0 if there is none. */
pid_t child_leading_to(pid_t pid, pid_t ancestor);

/** Call @p visit for each child of this process, adopted ones too. */
void children_visit(void (*visit)(pid_t child));

/** Signal every descendant but @p spared, which may be 0. Returns how many were signalled. */
int descendants_signal(int signal, pid_t spared);

/** Kill and reap every descendant, except @p spared and those that we may not signal. */
void descendants_kill(pid_t spared);
