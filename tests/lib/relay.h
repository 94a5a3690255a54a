/* SPDX-License-Identifier: MIT */
/* A real rdzv-relay for one test. */
#pragma once

#include "tests/lib/process.h"

struct relay {
    struct process *process; /* Its messages are process->err. */
    const char *address;     /* For RDZV_RELAY. It lives until the test ends. */
    int port;                /* Of --torch-listen, or 0. */
    int control;             /* Its standard input under --control, or -1. */
};

/**
 * Start rdzv-relay for the daemon at @p endpoint, and wait until it listens.
 * @param flags, env NULL, or more flags and changes as in struct process_options.
 */
struct relay relay_start(const char *endpoint, const char *const *flags, const char *const *env);

/** Send a line to a relay that has --control, and return the line that it answers. */
const char *relay_ask(const struct relay *relay, const char *command);

/** Have it open a PyTorch port, and return that. @p allow is NULL, or one address range. */
int relay_open_port(const struct relay *relay, const char *job, const char *host,
                    const char *allow);

/** Tell it to stop, with the end of its commands or else with SIGTERM, and do not wait. */
void relay_begin_stop(struct relay *relay);

/** Stop it, and require exit status 0, which a sanitizer's finding would spoil. */
void relay_stop(struct relay *relay);

/** Kill it, as a crash would. */
void relay_kill(struct relay *relay);
