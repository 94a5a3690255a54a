/* SPDX-License-Identifier: MIT */
/* What is said of a rank that does not run or does not report, and how its reports are joined. */
#include "tests/unit/verdict/cases.h"

#define WAITERS "ranks 0-1 in all_reduce #5 of \"world\" for 40s; "
#define RANK_2 WAITERS "rank 2 (node1, pid 102) "

static void fall_silent(uint32_t number)
{
    rank(number)->client.contact = RDZV_CONTACT_SILENT;
    rank(number)->client.silent_ms = rank(number)->client.age_ms = 30000;
}

static void wait_for_rank_2(void)
{
    enter(0, WORLD(3), "all_reduce", 5);
    enter(1, WORLD(3), "all_reduce", 5);
}

static void assert_state(const char *state)
{
    ck_assert_str_eq(dumped(json_object_get(verdict.stuck, "missing")),
                     formatted("[{'rank':2,'host':'node1','pid':102,'state':'%s'}]", state));
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
}

static const struct {
    enum rdzv_rank_state state;
    const char *note, *words, *name;
} kernel_states[] = {
    {RDZV_RANK_STOPPED, "", "is stopped", "stopped"},
    {RDZV_RANK_STOPPED, "is stopped by a signal", "is stopped by a signal", "stopped"},
    {RDZV_RANK_BLOCKED, "", "is blocked in the kernel", "blocked"},
    {RDZV_RANK_ENDED, "exited with status 3", "exited with status 3", "ended"},
    {RDZV_RANK_KILLED_FOR_MEMORY, "", "was killed for lack of memory", "killed for memory"},
};

START_TEST(the_launchers_report_explains_a_silence)
{
    all_but(2, WORLD(3));
    fall_silent(2);
    launcher_says(2, kernel_states[_i].state, kernel_states[_i].note);
    ck_assert_str_eq(judge(), formatted(RANK_2 "%s, and had not entered it when last seen\n",
                                        kernel_states[_i].words));
    assert_state(kernel_states[_i].name);
    ck_assert_str_eq(joined(verdict.notes), "");
}
END_TEST

static const struct {
    enum rdzv_contact contact;
    enum rdzv_rank_state state;
    uint64_t age_ms;
    const char *words, *name;
} own_states[] = {
    {RDZV_CONTACT_CLOSED, 0, 0, "seems dead, since its connection closed", "dead"},
    {RDZV_CONTACT_DISCONNECTED, 0, 0, "is disconnected", "disconnected"},
    {RDZV_CONTACT_SILENT, 0, 0, "has been silent for 7s", "silent"},
    {RDZV_CONTACT_ANSWERED, RDZV_RANK_HOLDS_GIL, 0, "holds the GIL", "holds the GIL"},
    {RDZV_CONTACT_ANSWERED, 0, 20000, "has only an old report, from 20s ago", "old report"},
};

START_TEST(a_report_that_is_not_current_says_had)
{
    all_but(2, WORLD(3));
    rank(2)->client.contact = own_states[_i].contact;
    rank(2)->client.age_ms = own_states[_i].age_ms;
    rank(2)->client.silent_ms = 7000;
    rank(2)->rank.state = own_states[_i].state;
    ck_assert_str_eq(judge(), formatted(RANK_2 "%s, and had not entered it when last seen\n",
                                        own_states[_i].words));
    assert_state(own_states[_i].name);
}
END_TEST

START_TEST(a_rank_that_is_stopped_inside_the_call_is_named)
{
    all_but(NOBODY, WORLD(3));
    launcher_says(2, RDZV_RANK_STOPPED, "");
    ck_assert_str_eq(judge(), RANK_2 "is stopped, and was inside it when last seen\n");
    assert_state("stopped");
}
END_TEST

START_TEST(a_rank_that_cannot_report_may_be_missing)
{
    wait_for_rank_2();
    rank(2)->rank.flags = RDZV_RANK_CANNOT_REPORT;
    rank(2)->rank.note = rdzv_str("has no recorder");
    ck_assert_str_eq(judge(), RANK_2 "has no recorder, and may not have entered it\n");
    assert_state("cannot report");
}
END_TEST

START_TEST(a_rank_without_a_report_may_be_missing)
{
    wait_for_rank_2();
    ck_assert_str_eq(judge(), WAITERS "rank 2 has sent no report, and may not have entered it\n");
    ck_assert_str_eq(dumped(json_object_get(verdict.stuck, "missing")),
                     "[{'rank':2,'host':null,'pid':null,'state':'no report'}]");

    launcher_says(2, RDZV_RANK_RUNNING, "");
    ck_assert_str_eq(judge(), RANK_2 "has sent no report, and may not have entered it\n");
    assert_state("no report");
}
END_TEST

START_TEST(a_rank_that_is_surely_missing_comes_before_suspects)
{
    enter(0, WORLD(5), "all_reduce", 5);
    enter(1, WORLD(5), "all_reduce", 5);
    fall_silent(2);
    rank(3)->rank.flags = RDZV_RANK_CANNOT_REPORT;
    rank(4);
    ck_assert_str_eq(judge(), WAITERS "rank 4 (node2, pid 104) has not entered it; rank 2 (node1, "
                                      "pid 102) has been silent for 30s, and had not entered it "
                                      "when last seen\n");
    ck_assert_str_eq(blamed(), "4");
    ck_assert_str_eq(verdict.blind_note, "rank 3 (node1, pid 103) cannot report its calls");
}
END_TEST

START_TEST(the_headlines_place_is_that_of_the_rank_it_names)
{
    enter(0, WORLD(4), "all_reduce", 5);
    enter(1, WORLD(4), "all_reduce", 5);
    rank(2)->line = 2;
    rank(3)->line = 3;
    begin_world("train", "second");
    rank(3)->rank.flags = RDZV_RANK_CANNOT_REPORT;
    judge();
    ck_assert_str_eq(json_string_value(verdict.headline),
                     WAITERS "ranks 2-3 have not entered it; the first is rank 3 (node1, pid 103), "
                             "at train.py:3 in step");
}
END_TEST

START_TEST(the_launcher_gives_the_stack_of_a_rank_that_holds_the_gil)
{
    all_but(2, WORLD(3));
    rank(2)->rank.state = RDZV_RANK_HOLDS_GIL;
    rank(2)->line = 1;

    struct report *wrapper = launcher_says(2, RDZV_RANK_RUNNING, "");
    wrapper->rank.pid = 99;
    wrapper->line = 40;
    judge();
    assert_state("holds the GIL");
    assert_contains(json_string_value(verdict.headline), ", at train.py:40 in step");
}
END_TEST

START_TEST(an_earlier_process_is_not_held_against_a_rank)
{
    rank(2)->client.contact = RDZV_CONTACT_CLOSED;
    rank(2)->rank.pid = 55;
    launcher_says(2, RDZV_RANK_ENDED, "exited with status 1")->client.age_ms = 5000;
    begin_world("train", "");
    all_but(2, WORLD(3));
    ck_assert_str_eq(judge(), RANK_2 "has not entered it\n");
    assert_state("running");
}
END_TEST

START_TEST(notes_tell_of_ranks_that_nobody_waits_for)
{
    for (uint32_t i = 0; i < 4; i++)
        launcher_says(i, RDZV_RANK_RUNNING, "");
    judge();
    ck_assert_str_eq(joined(verdict.notes), "");
    ck_assert_ptr_null(verdict.blind_note);

    rank(0);
    fall_silent(1);
    ck_assert_str_eq(judge(), "");
    ck_assert_str_eq(joined(verdict.notes),
                     "rank 1 (node0, pid 101) has been silent for 30s\n"
                     "ranks 2-3 have sent no report; the first is rank 2 (node1, pid 102)\n");
    assert_contains(verdict.blind_note, "ranks 2-3 have sent no report");
}
END_TEST

START_TEST(a_job_is_suspended_if_all_that_live_are_stopped)
{
    all_but(2, WORLD(3));
    launcher_says(3, RDZV_RANK_ENDED, "");
    for (uint32_t i = 0; i < 3; i++) {
        judge();
        ck_assert(!verdict.all_are_stopped);
        launcher_says(i, RDZV_RANK_STOPPED, "");
    }
    ck_assert_str_eq(judge(), "");
    ck_assert(verdict.all_are_stopped);
    ck_assert_uint_eq(verdict.hung_ms, 0);
}
END_TEST

START_TEST(a_missing_ranks_stopped_worker_is_noted)
{
    all_but(2, WORLD(3));
    for (uint32_t number = 1; number <= 2; number++)
        launcher_says(number, RDZV_RANK_RUNNING, "has another process, pid 7, that is stopped");
    ck_assert_str_eq(judge(), RANK_2 "has not entered it\n");
    ck_assert_str_eq(joined(verdict.notes),
                     "rank 2 (node1, pid 102) has another process, pid 7, that is stopped\n");
}
END_TEST

void add_state_tests(TCase *tcase)
{
    tcase_add_test(tcase, a_missing_ranks_stopped_worker_is_noted);
    tcase_add_loop_test(tcase, the_launchers_report_explains_a_silence, 0,
                        ARRAY_SIZE(kernel_states));
    tcase_add_loop_test(tcase, a_report_that_is_not_current_says_had, 0, ARRAY_SIZE(own_states));
    tcase_add_test(tcase, a_rank_that_is_stopped_inside_the_call_is_named);
    tcase_add_test(tcase, a_rank_that_cannot_report_may_be_missing);
    tcase_add_test(tcase, a_rank_without_a_report_may_be_missing);
    tcase_add_test(tcase, a_rank_that_is_surely_missing_comes_before_suspects);
    tcase_add_test(tcase, the_headlines_place_is_that_of_the_rank_it_names);
    tcase_add_test(tcase, the_launcher_gives_the_stack_of_a_rank_that_holds_the_gil);
    tcase_add_test(tcase, an_earlier_process_is_not_held_against_a_rank);
    tcase_add_test(tcase, notes_tell_of_ranks_that_nobody_waits_for);
    tcase_add_test(tcase, a_job_is_suspended_if_all_that_live_are_stopped);
}
