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

/**
 * Bash code, with no single quote, that adds 1 to the key "n" as PyTorch's client would. It prints
 * "connected" and then "added SUM", and fails if the port does not answer.
 */
#define TORCH_ADD                                                                              \
    "exec 3<>/dev/tcp/$MASTER_ADDR/$MASTER_PORT && echo connected && printf "                  \
    "\"\\0\\xce\\xf7\\x85\\x3c\\4\\2\\0\\0\\0\\0\\0\\0\\0/n\\1\\0\\0\\0\\0\\0\\0\\0\" >&3 && " \
    "sum=$(od -An -N8 -td8 <&3) && [ $sum ] && echo added $sum"

int count_of(const char *text, const char *part);

/** Wait for the line "NAME PID", and return the pid. */
pid_t wait_for_pid(struct process *launcher, const char *name);

/** The oldest child of the main thread of @p parent. */
pid_t first_child(pid_t parent);

bool process_exists(pid_t pid);

void wait_until_gone(pid_t pid);

const char *host_name(void);

/** The launcher's standard error, from the heading of a failed rank's last lines on. */
const char *last_report(const struct process *launcher);

/** A script in which rank 1 fails as Python does. Rank 2, or else rank 0, fails because of it. */
const char *rank_1_raises_first_and_exits_last(void);

void add_parsing_tests(Suite *suite);
void add_usage_tests(Suite *suite);
void add_starting_tests(Suite *suite);
void add_output_tests(Suite *suite);
void add_console_tests(Suite *suite);
void add_log_tests(Suite *suite);
void add_stopping_tests(Suite *suite);
void add_device_tests(Suite *suite);
void add_finding_tests(Suite *suite);
void add_failure_tests(Suite *suite);
void add_job_tests(Suite *suite);
void add_restart_tests(Suite *suite);
void add_relay_tests(Suite *suite);
void add_probing_tests(Suite *suite);
