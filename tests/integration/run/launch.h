/* SPDX-License-Identifier: MIT */
/* What the tests of rdzv-run share. Most ranks here are shell commands. */
#pragma once

#include "tests/lib/files.h"
#include "tests/lib/process.h"
#include "tests/lib/suite.h"

/** The command line that runs @p script as each rank, after rdzv-run's flags. */
#define LAUNCH(script, ...) ARGS(RDZV_RUN, __VA_ARGS__, "sh", "-c", (const char *)(script))

/** Shell code that sleeps until a signal comes, and runs its traps at once. */
#define IDLE "while :; do sleep 100 & wait; done"

int count_of(const char *text, const char *part);

/** Wait for the line "NAME PID", and return the pid. */
pid_t wait_for_pid(struct process *launcher, const char *name);

bool process_exists(pid_t pid);

void add_starting_tests(Suite *suite);
void add_output_tests(Suite *suite);
void add_stopping_tests(Suite *suite);
void add_job_tests(Suite *suite);
void add_restart_tests(Suite *suite);
