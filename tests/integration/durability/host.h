/* SPDX-License-Identifier: MIT */
/* The fixture: a machine on which the_daemon is installed, started, killed and upgraded. */
#pragma once

#include "tests/integration/client/fixture.h"
#include "tests/integration/client/raw.h"
#include "tests/integration/torch/wire.h"

struct host {
    const char *program; /* A link to rdzvd, which a test may replace. */
    const char *listen;  /* A Unix socket, which nobody can take while the daemon is down. */
    const char *folder;  /* Set it to NULL for a daemon without state-dir. */
    const char *journal;
    const char *const *flags;
};

extern struct host host;

/** Start rdzvd with the settings in host, without waiting for it. */
struct process *launch(const struct process_options *options);

/** Wait until @p rdzvd is ready, and make it the_daemon and RDZV_ENDPOINT. */
void adopt(struct process *rdzvd);

/** Start the daemon with @p flags, which may be NULL. Later restarts use them too. */
void boot(const char *const *flags);

/** Kill the daemon with SIGKILL, and start it again. */
void crash_and_restart(void);

/** Send SIGUSR2, and tell whether the upgrade succeeded. */
bool upgrade(void);

/** Make a shell script the host's program. */
void install_script(const char *commands);

/** Run store-cli, require @p status, and return its output, or after a failure its message. */
#define CLI(status, ...) run_cli(status, ARGS(STORE_CLI, __VA_ARGS__))
const char *run_cli(int status, const char *const *argv);

/** A value from the lines of `job create` or `job env`. */
const char *variable_in(const char *lines, const char *name);
int port_in(const char *lines);

/** The daemon's log so far. */
const char *daemon_log(void);

size_t file_size(const char *path);

/** Write until a compaction has replaced the journal. The daemon needs a low compact-after. */
void await_compaction(void);

/** The path of a file that a release of that format wrote. */
const char *sample(int format, const char *name);

/** Copy a file into the folder RDZV_TEST_KEEP, if that is set. */
void keep_as(const char *path, const char *name);

/**
 * Boot, and @p build two jobs: "snapshot", which ends up in the snapshot, and "commands", which is
 * in the commands that follow it. The journal is kept as @p name.
 */
void write_sample_journal(void (*build)(const char *job), const char *name);

/** Connect as a client that never expires. The same job and @p name resume it, in a sample too. */
int enter_as(const char *job, char name, uint64_t connection, uint16_t flags);

/** Install a copy of a file as the host's journal. */
void install_journal(const char *path);

/** Take a lock that a network file system shares, of either kind. Returns a descriptor, or -1. */
int lock_as_another_machine(bool with_flock);

/** The number of restarts to test: RDZV_TEST_RESTARTS, or a few by default. */
int64_t restarts_wanted(void);

#define REQUEST(operation, ...) \
    (&(struct rdzv_wire_request){.op = RDZV_OP_##operation, __VA_ARGS__})

/** Add a test as its own case, so that CK_RUN_CASE selects it. It is run @p runs times. */
TCase *add_test(Suite *suite, const TTest *test, int runs);

void add_crash_tests(Suite *suite);
void add_restart_tests(Suite *suite);
void add_disk_tests(Suite *suite);
void add_space_tests(Suite *suite);
void add_sync_tests(Suite *suite);
void add_power_tests(Suite *suite);
void add_upgrade_tests(Suite *suite);
void add_format_tests(Suite *suite);
void add_replay_tests(Suite *suite);
void add_launch_tests(Suite *suite);
void add_children_tests(Suite *suite);
void add_history_tests(Suite *suite);
void add_churn_tests(Suite *suite);
