/* SPDX-License-Identifier: MIT */
/* A daemon, and a minimal client of PyTorch's protocol, so that no test here needs PyTorch. */
#pragma once

#include <jansson.h>

#include "tests/integration/torch/ranks.h"
#include "tests/lib/daemon.h"
#include "tests/lib/files.h"
#include "tests/lib/suite.h"

/** The running test's daemon. job_port belongs to its job "job". */
extern struct daemon rdzvd;

/** Whether the running case's ports are a relay's. It has one at a time. */
extern bool is_relayed;

/** Wait for a line of the program that has the port, and return what follows @p text. */
const char *await_message(const char *text);

/** Start the daemon and the job. @p flags may be NULL, and may override --torch-ports any. */
void start(const char *const *flags);
void stop(void);

/** Like stop(), but with SIGKILL. */
void crash(void);

/** Upgrade the daemon in place, and wait until it is ready. */
void upgrade_and_wait(void);

/** Run store-cli on the job "job", and require @p status. The result lasts until the next call. */
#define CLI(status, ...) run_cli(status, ARGS(__VA_ARGS__))
const struct process *run_cli(int status, const char *const *arguments);

/** The port among the lines that `job create` or `job env` printed. */
int port_in(const struct process *cli);

/** Create a job with a PyTorch port, and return the port. */
int create_job(const char *name);

/** Return once the daemon has read and answered what was sent before, on any connection. */
void settle(void);

void add_recorded_tests(TCase *tcase);
void add_quirk_tests(TCase *tcase);
void add_bad_input_tests(TCase *tcase);
void add_bad_input_tests_for_any_port(TCase *tcase);
void add_job_tests(TCase *tcase);
void add_job_tests_for_any_port(TCase *tcase);
void add_crowd_tests(TCase *tcase);
void add_backlog_tests(TCase *tcase);
void add_port_tests(TCase *tcase);
void add_run_tests(TCase *tcase);
void add_lasting_run_tests(TCase *tcase);
