/* SPDX-License-Identifier: MIT */
/* Which failure is reported and how, on one node, and which ones --max-failures lets pass. */
#include "tests/integration/run/launch.h"

START_TEST(the_report_ends_with_the_first_failures_words_and_not_the_others)
{
    struct process *run =
        process_run(LAUNCH("if [ $RANK = 1 ]; then seq 100 >&2; echo out of memory >&2; exit 3; fi;"
                           "trap 'seq -f noise%g 100 >&2; exit 1' TERM; " IDLE,
                           "-n2"),
                    NULL);
    const char *report = last_report(run);

    assert_exits(run, 3);
    assert_contains(report, formatted("standard error of rank 1 on %s:\n", host_name()));
    assert_contains(report, "\n    100\n    out of memory\nrdzv-run: rank 1 (pid ");
    ck_assert_ptr_null(strstr(report, "noise"));
    ck_assert_int_le(count_of(report, "\n"), 24);
    process_free(run);
}
END_TEST

START_TEST(the_first_traceback_counts_and_not_the_first_exit)
{
    struct process *run = process_run(LAUNCH(rank_1_raises_first_and_exits_last(), "-n2"), NULL);

    assert_exits(run, 7);
    assert_contains(last_report(run), "    ValueError: the cause\nrdzv-run: rank 1 (pid ");
    process_free(run);
}
END_TEST

/* Rank 0 fails first, with a traceback, and rank 1 silently ends just after it. */
START_TEST(a_rank_that_says_it_lost_a_peer_is_not_the_cause)
{
    const char *script =
        formatted("cd %s; if [ $RANK = 1 ]; then until [ -s pid ] && ! kill -0 $(cat pid) 2>&-;"
                  "do sleep 0.01; done; exit 9; fi; echo $$ >pid;"
                  "printf 'Traceback (most recent call last):\\nRuntimeError: Connection closed by "
                  "peer\\n' >&2; exit 1",
                  temp_folder());
    struct process *run = process_run(LAUNCH(script, "-n2"), NULL);

    assert_exits(run, 9);
    process_free(run);
}
END_TEST

static const struct {
    const char *script, *flag;
    int status, tolerated;
} budgets[] = {
    {"[ $RANK = 2 ] || kill -9 $$", "--max-failures=2", 0, 2},
    {"[ $RANK = 2 ] || exit 5", "--max-failures=1", 5, 1},
    {"exit 5", "--max-failures=9", 5, 2},
};

START_TEST(up_to_max_failures_ranks_may_fail_but_never_all)
{
    struct process *run = process_run(LAUNCH(budgets[_i].script, "-n3", budgets[_i].flag), NULL);

    assert_exits(run, budgets[_i].status);
    ck_assert_int_eq(count_of(run->err, "; the others go on"), budgets[_i].tolerated);
    process_free(run);
}
END_TEST

START_TEST(a_failed_health_check_starts_no_rank)
{
    struct process *run =
        process_run(LAUNCH("echo started", "-n1", "--health-check=seq 10000; exit 4"), NULL);

    assert_exits(run, 125);
    assert_contains(run->err, "exited with status 4: ");
    assert_contains(run->err, "9999 | 10000\n");
    ck_assert_str_eq(run->out, "");
    process_free(run);
}
END_TEST

void add_failure_tests(Suite *suite)
{
    TCase *tcase = suite_add_case(suite, "failures");

    tcase_add_test(tcase, the_report_ends_with_the_first_failures_words_and_not_the_others);
    tcase_add_test(tcase, the_first_traceback_counts_and_not_the_first_exit);
    tcase_add_test(tcase, a_rank_that_says_it_lost_a_peer_is_not_the_cause);
    tcase_add_loop_test(tcase, up_to_max_failures_ranks_may_fail_but_never_all, 0,
                        ARRAY_SIZE(budgets));
    tcase_add_test(tcase, a_failed_health_check_starts_no_rank);
}
