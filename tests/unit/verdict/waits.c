/* SPDX-License-Identifier: MIT */
/* The shapes of the graph, where every rank runs and reports. */
#include "tests/unit/verdict/cases.h"

#define assert_stuck(field, json) \
    ck_assert_str_eq(dumped(json_object_get(verdict.stuck, field)), json)

START_TEST(nothing_is_said_if_nobody_waits)
{
    ck_assert_str_eq(judge(), "");
    ck_assert_uint_eq(verdict.idle_ms, RDZV_NEVER);

    finish(0, WORLD(2), 5);
    finish(1, WORLD(2), 5);
    rank(1)->rank.idle_ms = 7;
    ck_assert_str_eq(judge(), "");
    ck_assert_str_eq(dumped(verdict.stuck), "null");
    ck_assert_ptr_null(verdict.headline);
    ck_assert_uint_eq(verdict.hung_ms, 0);
    ck_assert_uint_eq(verdict.idle_ms, 7);
}
END_TEST

START_TEST(a_missing_rank_is_named)
{
    all_but(2, WORLD(4));
    rank(2)->line = 40;
    ck_assert_str_eq(judge(), "ranks 0-1,3 in all_reduce #5 of \"world\" for 40s; "
                              "rank 2 (node1, pid 102) has not entered it\n");
    ck_assert_str_eq(json_string_value(verdict.headline),
                     "ranks 0-1,3 in all_reduce #5 of \"world\" for 40s; "
                     "rank 2 (node1, pid 102) has not entered it, at train.py:40 in step");
    ck_assert_str_eq(dumped(verdict.stuck),
                     "{'kind':'missing','job':'train','group':'world','operation':'all_reduce',"
                     "'call_number':5,'waited_ms':40000,"
                     "'missing':[{'rank':2,'host':'node1','pid':102,'state':'running'}],"
                     "'missing_omitted':0}");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
    ck_assert_str_eq(verdict.host, "node1");
}
END_TEST

START_TEST(many_missing_ranks_share_a_clause)
{
    add_ranks(6);
    enter(0, WORLD(6), "all_reduce", 1);
    enter(3, WORLD(6), "all_reduce", 1);
    ck_assert_str_eq(judge(), "ranks 0,3 in all_reduce #1 of \"world\" for 40s; ranks 1-2,4-5 have "
                              "not entered it; the first is rank 1 (node0, pid 101)\n");
    ck_assert_str_eq(blamed(), "1,2,4,5");
}
END_TEST

START_TEST(a_busy_rank_is_not_blamed_beside_one_that_stands_still)
{
    add_ranks(4);
    enter(0, WORLD(4), "all_reduce", 1);
    enter(2, WORLD(4), "all_reduce", 1);
    rank(1)->rank.idle_ms = 3000;
    ck_assert_str_eq(judge(), "ranks 0,2 in all_reduce #1 of \"world\" for 40s; "
                              "rank 3 (node1, pid 103) has not entered it\n");
    ck_assert_str_eq(blamed(), "3");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
}
END_TEST

START_TEST(a_chain_is_followed_across_two_kinds_of_group)
{
    all_but(3, GROUP("tp", 2, 1, 2));
    all_but(2, GROUP("dp", 0, 2, 2));
    all_but(3, GROUP("dp", 1, 2, 2));
    ck_assert_str_eq(judge(),
                     "rank 1 in all_reduce #5 of \"dp\" for 40s; "
                     "rank 3 (node1, pid 103) has not entered it\n"
                     "as a result, ranks 0,2 wait too: rank 0 in all_reduce #5 of \"dp\" for rank "
                     "2, which waits in all_reduce #5 of \"tp\" for rank 3\n");
    ck_assert_str_eq(blamed(), "3");
}
END_TEST

START_TEST(a_chain_is_followed_across_three_kinds_of_group)
{
    all_but(7, GROUP("tp", 6, 1, 2));
    all_but(6, GROUP("dp", 4, 2, 2));
    message(0, GROUP("pp", 0, 4, 2), "receive", 4);
    ck_assert_str_eq(judge(),
                     "rank 6 in all_reduce #5 of \"tp\" for 40s; "
                     "rank 7 (node3, pid 107) has not entered it\n"
                     "as a result, ranks 0,4 wait too: rank 0 in receive of \"pp\" for rank 4, "
                     "which waits in all_reduce #5 of \"dp\" for rank 6, "
                     "which waits in all_reduce #5 of \"tp\" for rank 7\n");
}
END_TEST

START_TEST(a_root_that_has_run_ahead_waits_too)
{
    enter(1, GROUP("tp", 1, 1, 3), "all_reduce", 6);
    enter(2, GROUP("tp", 1, 1, 3), "broadcast", 5);
    finish(3, GROUP("tp", 1, 1, 3), 4);
    all_but(1, GROUP("dp", 0, 1, 2));
    ck_assert_str_eq(judge(),
                     "rank 2 in broadcast #5 of \"tp\" for 40s; "
                     "rank 3 (node1, pid 103) has not entered it\n"
                     "as a result, rank 0 waits too: rank 0 in all_reduce #5 of \"dp\" for rank 1, "
                     "which waits in broadcast #5 of \"tp\" for rank 3\n");
}
END_TEST

START_TEST(a_cycle_of_collectives_blames_the_fewest)
{
    all_but(2, WORLD(3));
    enter(2, GROUP("dp", 0, 1, 3), "barrier", 1);
    rank(2)->line = 12;
    ck_assert_str_eq(judge(),
                     "a cycle of waits: rank 2 (node1, pid 102) in barrier #1 of \"dp\" for 40s, "
                     "at train.py:12 in step, waiting for rank 0; "
                     "ranks 0-1 in all_reduce #5 of \"world\" for 40s, waiting for rank 2\n");
    assert_stuck("kind", "'cycle'");
    ck_assert_str_eq(blamed(), "2");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);

    /* The reports were not taken at one moment, so a rank that moves breaks the cycle. */
    rank(0)->rank.idle_ms = 10;
    ck_assert_str_eq(judge(), "");
    ck_assert_uint_eq(verdict.hung_ms, 0);
}
END_TEST

START_TEST(messages_with_different_tags_make_a_cycle)
{
    for (uint32_t i = 0; i < 2; i++) {
        rank(i)->lists_nobody = true;
        finish(i, WORLD(2), 3);
    }
    message(0, WORLD(2), "send with tag 5", 1);
    message(1, WORLD(2), "receive with tag 6", 0);
    ck_assert_str_eq(judge(), "a cycle of waits: rank 0 (node0, pid 100) in send with tag 5 of "
                              "\"world\" for 40s, waiting for rank 1; rank 1 (node0, pid 101) in "
                              "receive with tag 6 of \"world\" for 40s, waiting for rank 0\n");
    assert_stuck("call_number", "null");
}
END_TEST

START_TEST(a_send_and_its_receive_make_no_cycle)
{
    message(0, WORLD(3), "send with tag 5", 1);
    message(1, WORLD(3), "receive with tag 5", 0)->waited_ms = 30000;
    ck_assert_str_eq(
        judge(), "rank 0 in send with tag 5 of \"world\" for 30s; its peer has matched it\n"
                 "rank 1 in receive with tag 5 of \"world\" for 30s; its peer has matched it\n");
    ck_assert_str_eq(blamed(), "");

    /* NCCL ends a batch of messages only as a whole. */
    message(1, WORLD(3), "receive", 2)->waited_ms = 30000;
    rank(2);
    ck_assert_str_eq(judge(), "rank 1 in receive of \"world\" for 30s; "
                              "rank 2 (node1, pid 102) has not matched it\n");
}
END_TEST

/* Rank 1 has received from rank 0 and gone on, which rank 0's report cannot show. */
START_TEST(a_message_that_may_be_done_makes_no_cycle)
{
    message(0, WORLD(3), "send", 1)->flags |= RDZV_CALL_MAY_BE_DONE;
    message(0, WORLD(3), "receive", 2)->flags |= RDZV_CALL_MAY_BE_DONE;
    enter(1, WORLD(3), "all_reduce", 1);
    rank(2);
    ck_assert_str_eq(judge(),
                     "rank 1 in all_reduce #1 of \"world\" for 40s; "
                     "rank 2 (node1, pid 102) has not entered it\n"
                     "as a result, rank 0 waits too: rank 0 in receive of \"world\" for rank 2\n");
    ck_assert_str_eq(blamed(), "2");
}
END_TEST

START_TEST(any_peer_of_a_batch_may_be_the_one_that_is_missing)
{
    message(0, WORLD(3), "send", 1)->flags |= RDZV_CALL_MAY_BE_DONE;
    message(0, WORLD(3), "receive", 2)->flags |= RDZV_CALL_MAY_BE_DONE;
    add_ranks(3);
    ck_assert_str_eq(judge(), "rank 0 in send of \"world\" for 40s; "
                              "rank 1 (node0, pid 101) may not have matched it\n"
                              "rank 0 in receive of \"world\" for 40s; "
                              "rank 2 (node1, pid 102) may not have matched it\n");
}
END_TEST

START_TEST(batches_that_wait_for_each_other_are_a_hang_all_the_same)
{
    message(0, WORLD(2), "receive", 1)->flags |= RDZV_CALL_MAY_BE_DONE;
    message(1, WORLD(2), "receive", 0)->flags |= RDZV_CALL_MAY_BE_DONE;
    ck_assert_str_eq(judge(), "rank 0 in receive of \"world\" for 40s; rank 1 (node0, pid 101) "
                              "waits elsewhere, and may not have matched it\n"
                              "rank 1 in receive of \"world\" for 40s; rank 0 (node0, pid 100) "
                              "waits elsewhere, and may not have matched it\n");
    ck_assert_uint_eq(verdict.hung_ms, 40000);
}
END_TEST

START_TEST(different_operations_blame_the_minority)
{
    all_but(3, WORLD(4));
    rank(1)->calls[0].operation = rdzv_str("broadcast");
    rank(1)->calls[0].waited_ms = 9000;
    ck_assert_str_eq(judge(), "different operations in \"world\" for 9s: rank 1 (node0, pid 101) "
                              "is in broadcast #5, but ranks 0,2 are in all_reduce #5; "
                              "rank 3 has not entered it\n");
    assert_stuck("kind", "'mismatch'");
    ck_assert_str_eq(blamed(), "1");
    ck_assert_uint_eq(verdict.hung_ms, 9000);
}
END_TEST

START_TEST(different_arguments_blame_the_minority)
{
    for (uint32_t i = 0; i < 4; i++)
        enter(i, WORLD(4), "all_reduce", 5)->arguments = rdzv_str(i ? "4 x float" : "");
    judge();
    assert_stuck("kind", "'all entered'");

    rank(3)->calls[0].arguments = rdzv_str("8 x float");
    ck_assert_str_eq(judge(), "different arguments in \"world\" for 40s: rank 3 (node1, pid 103) "
                              "is in all_reduce #5 with 8 x float, "
                              "but ranks 0-2 are in all_reduce #5 with 4 x float\n");
    ck_assert_str_eq(blamed(), "3");
}
END_TEST

START_TEST(a_barrier_on_one_rank_alone_is_pointed_out)
{
    add_ranks(4);
    enter(0, WORLD(4), "barrier", 1);
    rank(0)->line = 7;
    ck_assert_str_eq(judge(), "rank 0 (node0, pid 100) alone is in barrier #1 of \"world\" for "
                              "40s, at train.py:7 in step; ranks 1-3 have not entered it; "
                              "the first is rank 1 (node0, pid 101)\n");

    for (uint32_t i = 1; i < 4; i++)
        launcher_says(i, RDZV_RANK_ENDED, "exited with status 0");
    ck_assert_str_eq(judge(), "rank 0 (node0, pid 100) alone is in barrier #1 of \"world\" for "
                              "40s, at train.py:7 in step; ranks 1-3 have ended, and have not "
                              "entered it; the first is rank 1 (node0, pid 101), "
                              "which exited with status 0\n");
}
END_TEST

START_TEST(queued_calls_wait_in_the_oldest)
{
    all_but(2, WORLD(3));
    rank(0)->calls[0].entered = 9;
    ck_assert_str_eq(judge(), "ranks 0-1 in all_reduce #5 of \"world\" for 40s; "
                              "rank 2 (node1, pid 102) has not entered it\n");
}
END_TEST

START_TEST(calls_that_are_queued_behind_a_wait_share_its_cause)
{
    all_but(3, GROUP("tp", 2, 1, 2));
    all_but(NOBODY, GROUP("dp", 1, 1, 2));
    all_but(1, GROUP("pp", 0, 1, 2));
    ck_assert_str_eq(judge(), "rank 2 in all_reduce #5 of \"tp\" for 40s; "
                              "rank 3 (node1, pid 103) has not entered it\n");

    rank(3)->rank.idle_ms = 10;
    judge();
    ck_assert_uint_eq(verdict.hung_ms, 10);
}
END_TEST

START_TEST(nobody_is_blamed_if_all_are_inside_one_call)
{
    all_but(NOBODY, GROUP("tp", 1, 1, 2));
    all_but(1, GROUP("dp", 0, 1, 2));
    rank(2)->calls[0].waited_ms = 5000;
    ck_assert_str_eq(judge(), "ranks 1-2 in all_reduce #5 of \"tp\" for 5s; "
                              "every rank has entered it\n"
                              "as a result, rank 0 waits too: rank 0 in all_reduce #5 of \"dp\" "
                              "for rank 1, which waits in all_reduce #5 of \"tp\"\n");
    assert_stuck("kind", "'all entered'");
    assert_stuck("missing", "[]");
    ck_assert_str_eq(verdict.host, "");
    ck_assert_uint_eq(verdict.hung_ms, 5000);

    /* The call may be queued behind this rank's work. */
    rank(3)->rank.idle_ms = 10;
    judge();
    ck_assert_uint_eq(verdict.hung_ms, 10);
}
END_TEST

START_TEST(ranks_inside_a_call_are_not_blamed_for_the_next)
{
    enter(0, WORLD(3), "all_reduce", 6);
    enter(1, WORLD(3), "broadcast", 5);
    enter(2, WORLD(3), "broadcast", 5);
    assert_contains(judge(), "ranks 1-2 in broadcast #5 of \"world\" for 40s; "
                             "every rank has entered it\nas a result, rank 0 waits too");
    ck_assert_str_eq(blamed(), "");
}
END_TEST

START_TEST(progress_on_either_side_means_no_hang)
{
    all_but(1, WORLD(2));
    rank(1)->rank.idle_ms = 20;
    assert_contains(judge(), "rank 1 (node0, pid 101) has not entered it");
    ck_assert_uint_eq(verdict.hung_ms, 20);

    /* Its call is asynchronous, and it works on with other ranks. */
    rank(1)->rank.idle_ms = LONG_MS;
    rank(0)->rank.idle_ms = 30;
    judge();
    ck_assert_uint_eq(verdict.hung_ms, 30);
}
END_TEST

START_TEST(reports_that_were_taken_apart_show_no_wait)
{
    all_but(1, WORLD(2));
    rank(0)->calls[0].waited_ms = 99;
    ck_assert_str_eq(judge(), "");

    rank(0)->calls[0].waited_ms = 1200;
    rank(1)->client.age_ms = 1500;
    ck_assert_str_eq(judge(), "");
    ck_assert_uint_eq(verdict.hung_ms, 0);
}
END_TEST

START_TEST(a_long_wait_that_has_just_ended_is_no_hang)
{
    enter(0, WORLD(2), "all_reduce", 5);
    finish(1, WORLD(2), 5);
    rank(1)->rank.idle_ms = 5;
    ck_assert_str_eq(judge(), "");
    ck_assert_uint_eq(verdict.hung_ms, 0);

    rank(1)->rank.idle_ms = 9000;
    judge();
    ck_assert_uint_eq(verdict.hung_ms, 9000);
}
END_TEST

START_TEST(a_rank_whose_long_wait_is_ending_causes_no_hang)
{
    all_but(1, GROUP("dp", 0, 1, 2));
    all_but(NOBODY, GROUP("tp", 1, 1, 2));
    rank(2)->calls[0].waited_ms = rank(2)->rank.idle_ms = 300;
    judge();
    ck_assert_uint_eq(verdict.hung_ms, 300);
}
END_TEST

START_TEST(a_hang_comes_before_a_longer_wait_for_a_busy_rank)
{
    all_but(1, GROUP("tp", 0, 1, 2));
    all_but(3, GROUP("tp", 2, 1, 2));
    rank(1)->rank.idle_ms = 20;
    rank(2)->calls[0].waited_ms = 2000;
    judge();
    ck_assert_str_eq(blamed(), "3");
    ck_assert_uint_eq(verdict.hung_ms, 2000);
}
END_TEST

START_TEST(jobs_and_worlds_are_kept_apart)
{
    all_but(NOBODY, WORLD(2));
    rank(0)->calls[0].finished = rank(1)->calls[0].finished = 5;
    begin_world("train", "second");
    all_but(1, WORLD(2));
    rank(0)->rank.pid = 200;
    rank(1)->rank.pid = 201;
    begin_world("train.1", "second");
    all_but(0, WORLD(2));
    ck_assert_str_eq(judge(), "rank 0 in all_reduce #5 of \"world\" for 40s; "
                              "rank 1 (node0, pid 201) has not entered it\n"
                              "job train.1: rank 1 in all_reduce #5 of \"world\" for 40s; "
                              "rank 0 (node0, pid 100) has not entered it\n");
}
END_TEST

START_TEST(a_chain_is_followed_into_another_world_of_the_same_processes)
{
    all_but(1, WORLD(2));
    begin_world("train", "rdzv 1");
    all_but(2, GROUP("experts", 1, 1, 2));
    judge();
    ck_assert_str_eq(blamed(), "2");
    ck_assert_uint_eq(json_array_size(verdict.lines), 2);
}
END_TEST

START_TEST(what_the_daemon_says_is_not_repeated)
{
    all_but(1, WORLD(2));
    rank(0)->calls[0].flags |= RDZV_CALL_IN_DAEMON;
    ck_assert_str_eq(judge(), "");
    ck_assert_str_eq(blamed(), "1");
    ck_assert_ptr_nonnull(verdict.headline);

    launcher_says(1, RDZV_RANK_STOPPED, "");
    assert_contains(judge(), "rank 1 (node0, pid 101) is stopped");
}
END_TEST

void add_wait_tests(TCase *tcase)
{
    tcase_add_test(tcase, nothing_is_said_if_nobody_waits);
    tcase_add_test(tcase, a_missing_rank_is_named);
    tcase_add_test(tcase, many_missing_ranks_share_a_clause);
    tcase_add_test(tcase, a_busy_rank_is_not_blamed_beside_one_that_stands_still);
    tcase_add_test(tcase, a_chain_is_followed_across_two_kinds_of_group);
    tcase_add_test(tcase, a_chain_is_followed_across_three_kinds_of_group);
    tcase_add_test(tcase, a_root_that_has_run_ahead_waits_too);
    tcase_add_test(tcase, a_cycle_of_collectives_blames_the_fewest);
    tcase_add_test(tcase, messages_with_different_tags_make_a_cycle);
    tcase_add_test(tcase, a_send_and_its_receive_make_no_cycle);
    tcase_add_test(tcase, a_message_that_may_be_done_makes_no_cycle);
    tcase_add_test(tcase, any_peer_of_a_batch_may_be_the_one_that_is_missing);
    tcase_add_test(tcase, batches_that_wait_for_each_other_are_a_hang_all_the_same);
    tcase_add_test(tcase, different_operations_blame_the_minority);
    tcase_add_test(tcase, different_arguments_blame_the_minority);
    tcase_add_test(tcase, a_barrier_on_one_rank_alone_is_pointed_out);
    tcase_add_test(tcase, queued_calls_wait_in_the_oldest);
    tcase_add_test(tcase, calls_that_are_queued_behind_a_wait_share_its_cause);
    tcase_add_test(tcase, nobody_is_blamed_if_all_are_inside_one_call);
    tcase_add_test(tcase, ranks_inside_a_call_are_not_blamed_for_the_next);
    tcase_add_test(tcase, progress_on_either_side_means_no_hang);
    tcase_add_test(tcase, reports_that_were_taken_apart_show_no_wait);
    tcase_add_test(tcase, a_long_wait_that_has_just_ended_is_no_hang);
    tcase_add_test(tcase, a_rank_whose_long_wait_is_ending_causes_no_hang);
    tcase_add_test(tcase, a_hang_comes_before_a_longer_wait_for_a_busy_rank);
    tcase_add_test(tcase, jobs_and_worlds_are_kept_apart);
    tcase_add_test(tcase, a_chain_is_followed_into_another_world_of_the_same_processes);
    tcase_add_test(tcase, what_the_daemon_says_is_not_repeated);
}
