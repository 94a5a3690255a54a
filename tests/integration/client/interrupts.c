/* SPDX-License-Identifier: MIT */
/* A thread's interrupt ends that thread's call, whatever the daemon does. */
#include "tests/integration/client/fixture.h"

static struct rdzv_client *client;

static bool say_yes(void *context)
{
    (void)context;
    return true;
}

static void set_check(rdzv_interrupt_fn *check, void *context)
{
    rdzv_thread_set_interrupt((struct rdzv_interrupt){check, context});
}

START_TEST(an_interrupt_ends_only_its_own_threads_call)
{
    const struct rdzv_bytes key = rdzv_str("go");

    client = connected_client();

    struct background *other = background_start(call_wait_for_go, client);
    await_report("default", "go");
    set_check(say_yes, &client);
    assert_status(rdzv_wait(client, &key, 1, NULL, RDZV_FOREVER), RDZV_ERR_CANCELLED);

    struct rdzv_interrupt previous = rdzv_thread_set_interrupt((struct rdzv_interrupt){0});
    ck_assert(previous.check == say_yes && previous.context == &client);
    assert_ok(rdzv_set(client, key, rdzv_str("")));
    assert_ok(background_finish(other));
    rdzv_client_free(client);
}
END_TEST

/* It also makes a call that waits and fails, which must not run the check again. */
static bool set_the_key_at_the_third_check(void *context)
{
    const struct rdzv_bytes never = rdzv_str("never");
    int *checks = context, number = ++*checks;

    assert_status(rdzv_wait(client, &never, 1, NULL, number == 1 ? SHORT_MS : 1), RDZV_ERR_TIMEOUT);
    ck_assert_int_eq(*checks, number);
    if (number == 3)
        assert_ok(rdzv_set(client, rdzv_str("go"), rdzv_str("")));
    return false;
}

START_TEST(a_check_may_use_the_client_and_leaves_the_last_error_alone)
{
    int checks = 0;

    client = connected_client();
    assert_status(rdzv_delete(client, rdzv_str("absent")), RDZV_ERR_NOT_FOUND);
    set_check(set_the_key_at_the_third_check, &checks);
    assert_ok(call_wait_for_go(client));
    set_check(NULL, NULL);
    ck_assert_int_eq(checks, 3);
    assert_contains(rdzv_errmsg(), "absent");
    rdzv_client_free(client);
}
END_TEST

START_TEST(calls_end_while_the_daemon_is_frozen_and_the_client_recovers)
{
    client = new_client(NULL, RDZV_FOREVER);

    struct rdzv_group *group = join(client, "alone", 0, 1);
    daemon_hold(&the_daemon);
    set_check(say_yes, NULL);
    assert_status(call_wait_for_go(client), RDZV_ERR_CANCELLED);
    assert_status(rdzv_add(client, rdzv_str("n"), 1, NULL), RDZV_ERR_OUTCOME_UNKNOWN);
    assert_status(rdzv_group_barrier(group, RDZV_FOREVER), RDZV_ERR_OUTCOME_UNKNOWN);
    assert_status(rdzv_group_leave(group), RDZV_ERR_OUTCOME_UNKNOWN);
    set_check(NULL, NULL);

    daemon_let_go(&the_daemon);
    assert_holds(client, "n", "1");
    rdzv_client_free(client);
}
END_TEST

START_TEST(calls_end_while_there_is_no_daemon)
{
    client = new_client(formatted("unix:%s", temp_path("nobody")), RDZV_FOREVER);
    set_check(say_yes, NULL);
    assert_fails(rdzv_client_connect(client), RDZV_ERR_CANCELLED, "connect: cancelled");
    assert_status(rdzv_set(client, rdzv_str("a"), rdzv_str("")), RDZV_ERR_CANCELLED);
    rdzv_client_free(client);
    set_check(NULL, NULL);
}
END_TEST

void add_interrupt_tests(Suite *suite)
{
    add_daemon_case(suite, "interrupts",
                    TESTS(an_interrupt_ends_only_its_own_threads_call,
                          a_check_may_use_the_client_and_leaves_the_last_error_alone,
                          calls_end_while_the_daemon_is_frozen_and_the_client_recovers,
                          calls_end_while_there_is_no_daemon));
}
