/* SPDX-License-Identifier: MIT */
/* Daemons, clients and background calls for one test. */
#include "tests/integration/client/fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct daemon the_daemon;

static void start_daemon(const char *const *flags)
{
    the_daemon = daemon_start(flags);
    ck_assert_int_eq(setenv("RDZV_ENDPOINT", the_daemon.endpoint, 1), 0);
}

static void set_up(void)
{
    start_daemon(NULL);
}

static void tear_down(void)
{
    daemon_stop(&the_daemon);
}

void restart_daemon(const char *const *flags)
{
    tear_down();
    start_daemon(flags);
}

static TCase *add_case(Suite *suite, const char *name, const TTest *const *tests)
{
    TCase *tcase = suite_add_case(suite, name);

    for (; *tests; tests++)
        tcase_add_test(tcase, *tests);
    return tcase;
}

void add_daemon_case(Suite *suite, const char *name, const TTest *const *tests)
{
    tcase_add_checked_fixture(add_case(suite, name, tests), set_up, tear_down);
}

void add_plain_case(Suite *suite, const char *name, const TTest *const *tests)
{
    add_case(suite, name, tests);
}

struct rdzv_client *new_client(const char *endpoint, int64_t timeout_ms)
{
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *client;

    options.endpoint = endpoint;
    options.timeout_ms = timeout_ms;
    assert_ok(rdzv_client_new(&options, &client));
    return client;
}

struct rdzv_client *connected_client(void)
{
    struct rdzv_client *client = new_client(NULL, 0);

    assert_ok(rdzv_client_connect(client));
    return client;
}

struct rdzv_group *join(struct rdzv_client *client, const char *name, int rank, int size)
{
    struct rdzv_group_options options = RDZV_GROUP_OPTIONS_INIT;
    struct rdzv_group *group;

    options.name = name;
    options.rank = rank;
    options.group_size = size;
    assert_ok(rdzv_group_join(client, &options, &group));
    return group;
}

void assert_value(struct rdzv_value *value, const char *expected)
{
    ck_assert_pstr_eq(value->data, expected);
    ck_assert_uint_eq(value->size, strlen(expected));
    rdzv_value_free(value);
}

void assert_holds(struct rdzv_client *client, const char *key, const char *expected)
{
    struct rdzv_value value;

    assert_ok(rdzv_get(client, rdzv_str(key), &value));
    assert_value(&value, expected);
}

void await_report(const char *job, const char *text)
{
    uint64_t deadline = rdzv_now_ms() + PROCESS_WAIT_MS / 2;

    for (bool found = false; !found;) {
        struct process *show =
            process_run(ARGS(STORE_CLI, "-e", the_daemon.endpoint, "job", "show", job), NULL);

        found = strstr(show->out, text) != NULL;
        ck_assert_msg(found || rdzv_now_ms() < deadline, "job show never said \"%s\":\n%.1500s",
                      text, show->out);
        process_free(show);
    }
}

static void *run_background(void *argument)
{
    struct background *background = argument;

    background->status = background->call(background->argument);
    snprintf(background->message, sizeof(background->message), "%s", rdzv_errmsg());
    return NULL;
}

struct background *background_start(enum rdzv_status (*call)(void *), void *argument)
{
    struct background *background = calloc(1, sizeof(*background));

    ck_assert_ptr_nonnull(background);
    background->call = call;
    background->argument = argument;
    ck_assert_int_eq(pthread_create(&background->thread, NULL, run_background, background), 0);
    return background;
}

enum rdzv_status background_finish(struct background *background)
{
    pthread_join(background->thread, NULL);

    enum rdzv_status status = rdzv_fail(background->status, "%s", background->message);
    free(background);
    return status;
}

enum rdzv_status call_connect(void *client)
{
    return rdzv_client_connect(client);
}

enum rdzv_status call_wait_for_go(void *client)
{
    return rdzv_wait(client, &(struct rdzv_bytes){"go", 2}, 1, NULL, RDZV_FOREVER);
}

enum rdzv_status call_barrier(void *group)
{
    return rdzv_group_barrier(group, RDZV_FOREVER);
}
