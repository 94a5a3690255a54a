/* SPDX-License-Identifier: MIT */
/* Ranks that wait for each other's keys while they connect a process group. */
#include "tests/unit/verdict/cases.h"

/* Before init_process_group() returns, only its launcher reports a rank. */
static struct report *starting(uint32_t number, const char *function)
{
    struct report *report = launcher_says(number, RDZV_RANK_RUNNING, "");

    report->line = function ? 9 : 3;
    report->torch_function = function;
    return report;
}

static void running(uint32_t number, const char *function)
{
    finish(number, WORLD(3), 4);
    rank(number)->line = function ? 9 : 3;
    rank(number)->torch_function = function;
}

START_TEST(a_rank_that_has_not_reached_init_is_named)
{
    starting(0, "init_process_group");
    starting(1, NULL);
    starting(2, "init_process_group");
    ck_assert_str_eq(judge(), "");

    store_ms = LONG_MS;
    ck_assert_str_eq(
        judge(),
        "ranks 0,2 in init_process_group for 40s; rank 1 (node0, pid 101) has not entered it\n");
    assert_contains(json_string_value(verdict.headline), "it, at train.py:3 in step");
    ck_assert_str_eq(blamed(), "1");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
}
END_TEST

START_TEST(a_rank_without_a_stack_may_be_in_init)
{
    store_ms = LONG_MS;
    starting(0, "init_process_group");
    starting(1, NULL)->line = 0;
    assert_contains(judge(),
                    "; rank 1 (node0, pid 101) has sent no report, and may not have entered it\n");
}
END_TEST

START_TEST(a_node_that_never_came_leaves_nobody_to_name)
{
    store_ms = LONG_MS;
    starting(0, "init_process_group");
    starting(1, "init_process_group");
    ck_assert_str_eq(
        judge(),
        "ranks 0-1 in init_process_group for 40s; every rank that reports has entered it\n");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
}
END_TEST

START_TEST(a_chain_leads_through_new_group)
{
    store_ms = LONG_MS;
    running(0, "new_group");
    running(1, NULL);
    enter(2, GROUP("pair", 0, 2, 2), "barrier", 1);
    assert_contains(judge(), "rank 0 in new_group for 40s, at train.py:9 in step; rank 1 (node0, "
                             "pid 101) may not have entered it\n"
                             "as a result, rank 2 waits too");
    ck_assert_str_eq(blamed(), "1");
}
END_TEST

START_TEST(another_threads_wait_for_a_key_is_no_hang)
{
    store_ms = LONG_MS;
    running(0, NULL);
    running(1, NULL);
    running(2, "all_reduce");
    rank(2)->rank.idle_ms = 10;
    starting(3, "all_reduce");
    ck_assert_str_eq(judge(), "");
    ck_assert_uint_eq(verdict.hung_ms, 0);
}
END_TEST

void add_key_wait_tests(TCase *tcase)
{
    tcase_add_test(tcase, a_rank_that_has_not_reached_init_is_named);
    tcase_add_test(tcase, a_rank_without_a_stack_may_be_in_init);
    tcase_add_test(tcase, a_node_that_never_came_leaves_nobody_to_name);
    tcase_add_test(tcase, a_chain_leads_through_new_group);
    tcase_add_test(tcase, another_threads_wait_for_a_key_is_no_hang);
}
