/* SPDX-License-Identifier: MIT */
/* The fixture: two daemons that share host.folder. RDZV_ENDPOINT names both. */
#pragma once

#include "tests/integration/durability/volume.h"

struct head {
    const char *endpoint, *metrics;
    struct process *process;
    size_t mark; /* The log up to here has been waited for. */
};

/** They change places in await_takeover(). */
extern struct head *active, *standby;

/** Like add_test(), with the heads' ports reserved, and both stopped afterwards. */
void add_pair_test(Suite *suite, const TTest *test, int runs);

/** Start a head's daemon, without waiting. @p flags and @p options may be NULL. */
void head_launch(struct head *head, const char *const *flags,
                 const struct process_options *options);

/** Start both, and wait until each has its role. Only the active one gets @p options. */
void pair_start(const char *const *flags, const struct process_options *options);

/** Wait until the log has @p text anew. */
void head_await(struct head *head, const char *text);

#define IS_ACTIVE "\nready\n"
#define IS_STANDBY "standby: waiting for the lock"

/** Wait until the standby serves, and call it the active one. */
void await_takeover(void);

/** Kill the active daemon, wait for the takeover, and start the killed one again. */
void kill_active(const char *const *flags);

void head_kill(struct head *head);
void head_stop(struct head *head);

/** Require that the head's daemon ends with status 2, and that its log has @p text. */
void assert_refuses(struct head *head, const char *text);

/** The status line and the body of the answer to a request for @p path. */
const char *head_get(const struct head *head, const char *path);

/** Wait until /health has @p word. */
void await_health(const struct head *head, const char *word);

/** How many entries of the state folder match a pattern such as "term.*". */
size_t count_in_folder(const char *pattern);

void add_start_tests(Suite *suite);
void add_takeover_tests(Suite *suite);
void add_fencing_tests(Suite *suite);
void add_failover_tests(Suite *suite);
