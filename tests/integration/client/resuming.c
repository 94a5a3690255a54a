/* SPDX-License-Identifier: MIT */
/* Broken connections between the real client and the real daemon. */
#include <stdlib.h>

#include "client/admin.h"
#include "tests/integration/client/proxy.h"
#include "tests/integration/client/tally.h"

enum {
    RANKS = 4,
    STEPS = 150,
    TOTAL = RANKS * STEPS,
};

static void work_through_cuts(int rank, int size)
{
    tally_run(rank, size, STEPS);
}

START_TEST(totals_are_exact_though_connections_are_cut_at_random_bytes)
{
    restart_daemon(ARGS("--resume-grace", "1m"));

    struct proxy *proxy = proxy_start(the_daemon.endpoint, 1500);
    ranks_run(work_through_cuts, RANKS, proxy_endpoint(proxy), NULL);
    ck_assert_uint_gt(proxy_stop(proxy), STEPS);

    struct rdzv_client *client = connected_client();
    assert_tally(client, RANKS, TOTAL);
    rdzv_client_free(client);
}
END_TEST

START_TEST(long_values_survive_cuts_in_their_middle)
{
    static char bytes[100000];
    struct proxy *proxy = proxy_start(the_daemon.endpoint, 4 * sizeof(bytes));
    struct rdzv_client *client = new_client(proxy_endpoint(proxy), 0);
    struct rdzv_value item;

    for (int i = 0; i < 30; i++) {
        memset(bytes, i, sizeof(bytes));
        assert_ok(rdzv_push(client, rdzv_str("q"), rdzv_mem(bytes, sizeof(bytes))));
        assert_ok(rdzv_pop(client, rdzv_str("q"), &item));
        ck_assert(item.size == sizeof(bytes) && memcmp(item.data, bytes, sizeof(bytes)) == 0);
        rdzv_value_free(&item);
    }
    assert_status(rdzv_pop(client, rdzv_str("q"), &item), RDZV_ERR_NOT_FOUND);
    rdzv_client_free(client);
    ck_assert_uint_gt(proxy_stop(proxy), 10);
}
END_TEST

START_TEST(a_call_that_was_never_answered_has_an_unknown_outcome)
{
    struct proxy *proxy = proxy_start(the_daemon.endpoint, 0);
    struct rdzv_client *client = new_client(proxy_endpoint(proxy), 1000);
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct rdzv_group *fresh;

    proxy_set_mode(proxy, PROXY_DROP_REPLIES);
    assert_fails(rdzv_add(client, rdzv_str("n"), 1, NULL), RDZV_ERR_OUTCOME_UNKNOWN,
                 "may or may not have been applied");
    assert_status(rdzv_group_barrier(group, 1), RDZV_ERR_OUTCOME_UNKNOWN);
    proxy_set_mode(proxy, PROXY_FORWARD);

    assert_holds(client, "n", "1");
    assert_ok(rdzv_group_status(group));
    assert_fails(rdzv_group_barrier(group, 0), RDZV_ERR_OUTCOME_UNKNOWN, "an earlier round");
    assert_ok(rdzv_group_shrink(group, 0, &fresh));
    assert_ok(rdzv_group_barrier(fresh, 0));
    rdzv_client_free(client);
    proxy_stop(proxy);
}
END_TEST

START_TEST(a_look_at_a_job_that_was_never_answered_has_changed_nothing)
{
    static const enum rdzv_op looks[] = {RDZV_OP_JOB_SHOW, RDZV_OP_JOB_PROBE, RDZV_OP_JOB_REPORTS,
                                         RDZV_OP_JOB_LOG};
    struct proxy *proxy = proxy_start(the_daemon.endpoint, 0);
    struct rdzv_client_options options = RDZV_CLIENT_OPTIONS_INIT;
    struct rdzv_client *admin;
    struct rdzv_value answer;

    options.endpoint = proxy_endpoint(proxy);
    options.timeout_ms = 1000;
    assert_ok(rdzv_admin_new(&options, &admin));
    for (size_t i = 0; i < ARRAY_SIZE(looks); i++) {
        const struct rdzv_wire_request request = {.op = looks[i], .key = rdzv_str("default")};

        assert_ok(rdzv_client_connect(admin));
        proxy_set_mode(proxy, PROXY_DROP_REPLIES);
        assert_status(rdzv_admin_call(admin, &request, &answer), RDZV_ERR_UNREACHABLE);
        proxy_set_mode(proxy, PROXY_FORWARD);
    }
    rdzv_client_free(admin);
    proxy_stop(proxy);
}
END_TEST

START_TEST(an_unreachable_daemon_fails_no_group)
{
    restart_daemon(ARGS("--resume-grace", "1m"));

    struct proxy *proxy = proxy_start(the_daemon.endpoint, 0);
    struct rdzv_client *client = new_client(proxy_endpoint(proxy), 0);
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct rdzv_value value;

    proxy_set_mode(proxy, PROXY_REFUSE);
    assert_status(rdzv_get_wait(client, rdzv_str("a"), group, 1, &value), RDZV_ERR_UNREACHABLE);
    assert_ok(rdzv_group_status(group));
    proxy_set_mode(proxy, PROXY_FORWARD);
    assert_ok(rdzv_group_barrier(group, 0));
    rdzv_client_free(client);
    proxy_stop(proxy);
}
END_TEST

START_TEST(a_daemon_that_came_back_empty_is_not_taken_for_the_old_one)
{
    const char *endpoint = formatted("unix:%s", temp_path("socket"));

    restart_daemon(ARGS("--listen", endpoint));

    struct rdzv_client *client = connected_client();
    struct rdzv_group *group = join(client, NULL, 0, 1);
    struct background *waiting = background_start(call_wait_for_go, client);

    await_report("default", "\"go\"");
    daemon_kill(&the_daemon);
    the_daemon = daemon_start(ARGS("--listen", endpoint));
    assert_status(background_finish(waiting), RDZV_ERR_EXPIRED);
    assert_status(rdzv_group_status(group), RDZV_ERR_EXPIRED);
    assert_status(rdzv_set(client, rdzv_str("a"), rdzv_str("")), RDZV_ERR_EXPIRED);
    rdzv_client_free(client);
}
END_TEST

void add_resuming_tests(Suite *suite)
{
    add_daemon_case(suite, "resuming",
                    TESTS(totals_are_exact_though_connections_are_cut_at_random_bytes,
                          long_values_survive_cuts_in_their_middle,
                          a_call_that_was_never_answered_has_an_unknown_outcome,
                          a_look_at_a_job_that_was_never_answered_has_changed_nothing,
                          an_unreachable_daemon_fails_no_group,
                          a_daemon_that_came_back_empty_is_not_taken_for_the_old_one));
}
