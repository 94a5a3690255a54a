/* SPDX-License-Identifier: MIT */
/* Huge jobs, and reports that claim anything. */
#include "tests/unit/verdict/cases.h"

static void assert_printable(const char *text)
{
    while (*text == '\n' || (*text >= ' ' && *text <= '~'))
        text++;
    ck_assert_int_eq(*text, '\0');
}

static void assert_brief(const char *lines)
{
    ck_assert_uint_lt(strlen(lines), 4096);
    ck_assert_uint_lt(strlen(joined(verdict.notes)), 4096);
    ck_assert_uint_lt(strlen(dumped(verdict.stuck)), 8192);
}

START_TEST(hostile_text_stays_printable)
{
    const char *hostile = "\x1b[2J\n\xff%s";

    begin_world(hostile, hostile);
    enter(0, GROUP(hostile, 0, 1, 2), hostile, 1);
    rank(1)->client.host = rdzv_str(hostile);
    rank(1)->rank.state = RDZV_RANK_ENDED;
    rank(1)->rank.note = rdzv_mem("a\0b", 3);
    rank(2)->rank.flags = RDZV_RANK_CANNOT_REPORT;
    rank(2)->rank.note = rdzv_str(hostile);
    assert_printable(judge());
    assert_contains(joined(verdict.lines), "rank 1 (?[2J??%s, pid 101) a\\x00b, and had not");
    ck_assert_uint_eq(json_array_size(verdict.lines), 1);
    assert_printable(verdict.blind_note);
    assert_printable(verdict.host);
    assert_printable(dumped(verdict.stuck));
    ck_assert_ptr_null(strstr(dumped(verdict.stuck), "\\u"));
}
END_TEST

START_TEST(huge_numbers_do_not_wrap)
{
    enter(0, WORLD(2), "barrier", UINT64_MAX)->waited_ms = UINT64_MAX;
    rank(0)->client.age_ms = 5;
    rank(1);
    assert_contains(judge(), "barrier #18446744073709551615");
    assert_contains(dumped(verdict.stuck), "'waited_ms':9223372036854775807");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
}
END_TEST

START_TEST(a_group_that_claims_too_many_ranks_is_not_followed)
{
    enter(0, WORLD(UINT32_MAX), "barrier", 1);
    ck_assert_str_eq(judge(), "");
    ck_assert_str_eq(joined(verdict.notes), "group \"world\" lists far more ranks than report, "
                                            "so its wait was not followed\n");
}
END_TEST

START_TEST(thousands_of_missing_ranks_are_told_briefly)
{
    add_ranks(RANKS_MAX);
    for (uint32_t i = 0; i < RANKS_MAX; i += 2)
        enter(i, WORLD(RANKS_MAX), "all_reduce", 1);
    assert_brief(judge());
    ck_assert_uint_eq(json_array_size(json_object_get(verdict.stuck, "missing")), 64);
    assert_contains(dumped(verdict.stuck), "'missing_omitted':8128");
}
END_TEST

START_TEST(thousands_of_separate_waits_are_told_briefly)
{
    for (uint32_t i = 0; i < RANKS_MAX; i += 2)
        all_but(i, GROUP("tp", i, 1, 2));
    assert_brief(judge());
    assert_contains(joined(verdict.lines), "\nand 8184 more calls wait\n");
}
END_TEST

START_TEST(a_chain_or_a_cycle_may_be_as_long_as_the_job)
{
    for (uint32_t i = 0; i < RANKS_MAX - 1; i++)
        message(i, WORLD(RANKS_MAX), "receive", i + 1);
    rank(RANKS_MAX - 1);
    ck_assert_str_eq(judge(),
                     "rank 16382 in receive of \"world\" for 40s; "
                     "rank 16383 (node8191, pid 16483) has not matched it\n"
                     "as a result, ranks 0-16381 wait too: rank 0 in receive of \"world\" for rank "
                     "1, which waits in receive of \"world\" for rank 2, "
                     "which waits in receive of \"world\" for rank 3, "
                     "and so on up to receive of \"world\" for rank 16383\n");

    message(RANKS_MAX - 1, WORLD(RANKS_MAX), "receive", 0);
    assert_brief(judge());
    assert_contains(joined(verdict.lines), "; and so on, through 16384 calls in all\n");
    ck_assert_uint_eq(verdict.hung_ms, LONG_MS);
}
END_TEST

void add_limit_tests(TCase *tcase)
{
    tcase_add_test(tcase, hostile_text_stays_printable);
    tcase_add_test(tcase, huge_numbers_do_not_wrap);
    tcase_add_test(tcase, a_group_that_claims_too_many_ranks_is_not_followed);
    tcase_add_test(tcase, thousands_of_missing_ranks_are_told_briefly);
    tcase_add_test(tcase, thousands_of_separate_waits_are_told_briefly);
    tcase_add_test(tcase, a_chain_or_a_cycle_may_be_as_long_as_the_job);
}
