/* SPDX-License-Identifier: MIT */
/* What the tests of librdzv and store-cli share. */
#pragma once

#include <pthread.h>
#include <rdzv/rdzv.h>

#include "common/clock.h"
#include "common/error.h"
#include "tests/lib/daemon.h"
#include "tests/lib/files.h"
#include "tests/lib/ranks.h"
#include "tests/lib/status.h"

/* A deadline for calls that are meant to reach it. */
enum {
    SHORT_MS = 100
};

/** In a case made by add_daemon_case(): the test's daemon, which RDZV_ENDPOINT names. */
extern struct daemon the_daemon;

void add_daemon_case(Suite *suite, const char *name, const TTest *const *tests);
void add_plain_case(Suite *suite, const char *name, const TTest *const *tests);
#define TESTS(...) ((const TTest *const[]){__VA_ARGS__, NULL})

/** Replace the test's daemon with one that has these flags. */
void restart_daemon(const char *const *flags);

/** An unconnected client. NULL and 0 take the defaults. */
struct rdzv_client *new_client(const char *endpoint, int64_t timeout_ms);

/** A connected client of RDZV_ENDPOINT. */
struct rdzv_client *connected_client(void);

/** With size 0, rank and size come from the environment. */
struct rdzv_group *join(struct rdzv_client *client, const char *name, int rank, int size);

void assert_holds(struct rdzv_client *client, const char *key, const char *expected);

/** Require that the value is this text, and release it. */
void assert_value(struct rdzv_value *value, const char *expected);

/** Wait until "store-cli job show JOB" prints @p text. */
void await_report(const char *job, const char *text);

/** A call on another thread, so that the test can act while it blocks. */
struct background {
    enum rdzv_status (*call)(void *argument);
    void *argument;
    pthread_t thread;
    enum rdzv_status status;
    char message[RDZV_ERRMSG_MAX];
};

struct background *background_start(enum rdzv_status (*call)(void *), void *argument);

/** Wait for the call, and return its status, with its detail in this thread's rdzv_errmsg(). */
enum rdzv_status background_finish(struct background *background);

/* Calls for the background. Each takes a client, and the last a group. */
enum rdzv_status call_connect(void *client);
enum rdzv_status call_wait_for_go(void *client);
enum rdzv_status call_barrier(void *group);

/* One for each file. */
void add_store_tests(Suite *suite);
void add_group_tests(Suite *suite);
void add_launcher_tests(Suite *suite);
void add_loss_tests(Suite *suite);
void add_connecting_tests(Suite *suite);
void add_name_tests(Suite *suite);
void add_process_tests(Suite *suite);
void add_interrupt_tests(Suite *suite);
void add_resuming_tests(Suite *suite);
void add_stall_tests(Suite *suite);
void add_bad_daemon_tests(Suite *suite);
void add_bad_client_tests(Suite *suite);
void add_version_tests(Suite *suite);
void add_cli_store_tests(Suite *suite);
void add_cli_job_tests(Suite *suite);
