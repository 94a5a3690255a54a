/* SPDX-License-Identifier: MIT */
/* Escaping, names and lists of ranks. */
#include "common/text.h"

#include <stdlib.h>

#include "common/ranges.h"
#include "tests/lib/random.h"
#include "tests/unit/common/cases.h"

START_TEST(escaping_leaves_only_printable_ascii)
{
    static const char bytes[] = "a \"\\\n\0\x1b\x7f\xff~";
    char text[64];

    ck_assert_str_eq(rdzv_escape(text, sizeof(text), rdzv_mem(bytes, sizeof(bytes) - 1)),
                     "a \\\"\\\\\\x0a\\x00\\x1b\\x7f\\xff~");
    ck_assert_str_eq(rdzv_escape(text, sizeof(text), rdzv_mem(NULL, 0)), "");
}
END_TEST

START_TEST(escaping_is_cut_between_bytes_at_every_capacity)
{
    static const char *const expected[] = {"...",  "a...",      "a...",      "a...",
                                           "a...", "a\\x01...", "a\\x01bcde"};

    for (size_t i = 0; i < ARRAY_SIZE(expected); i++) {
        char *text = malloc(4 + i);

        ck_assert_str_eq(rdzv_escape(text, 4 + i, rdzv_str("a\001bcde")), expected[i]);
        free(text);
    }
}
END_TEST

START_TEST(bytes_are_compared_past_a_nul)
{
    ck_assert(rdzv_bytes_equal(rdzv_mem(NULL, 0), rdzv_str("")));
    ck_assert(rdzv_bytes_equal(rdzv_mem("a\0b", 3), rdzv_mem("a\0bc", 3)));
    ck_assert(!rdzv_bytes_equal(rdzv_mem("a\0b", 3), rdzv_mem("a\0c", 3)));
    ck_assert(!rdzv_bytes_equal(rdzv_str("a"), rdzv_str("ab")));
}
END_TEST

START_TEST(job_names_are_safe_in_a_path_and_a_shell)
{
    static const char *const bad[] = {"", "-a", ".a", "_a", "a/b", "a b", "a'b", "caf\xc3\xa9"};
    char longest[RDZV_NAME_MAX + 1];

    memset(longest, 'a', sizeof(longest));
    ck_assert_int_eq(rdzv_check_job_name(rdzv_str("7Run_a.b-c")), RDZV_OK);
    ck_assert_int_eq(rdzv_check_job_name(rdzv_mem(longest, RDZV_NAME_MAX)), RDZV_OK);
    ck_assert_int_eq(rdzv_check_job_name(rdzv_mem(longest, RDZV_NAME_MAX + 1)), RDZV_ERR_INVALID);
    ck_assert_int_eq(rdzv_check_job_name(rdzv_mem("a\0b", 3)), RDZV_ERR_INVALID);
    assert_contains(rdzv_errmsg(), "\"a\\x00b\"");
    for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
        ck_assert_msg(rdzv_check_job_name(rdzv_str(bad[i])), "accepted \"%s\"", bad[i]);
}
END_TEST

START_TEST(log_levels_are_read_by_name)
{
    enum rdzv_log_level read;

    for (enum rdzv_log_level level = RDZV_LOG_ERROR; level <= RDZV_LOG_DEBUG; level++) {
        ck_assert_int_eq(rdzv_parse_log_level(rdzv_log_level_name(level), &read), RDZV_OK);
        ck_assert_int_eq(read, level);
    }
    ck_assert(rdzv_parse_log_level("INFO", &read) == RDZV_OK && read == RDZV_LOG_INFO);
    ck_assert_int_eq(rdzv_parse_log_level("loud", &read), RDZV_ERR_INVALID);
    assert_contains(rdzv_errmsg(), "\"loud\"");
}
END_TEST

static void assert_ranges(unsigned bits, const char *expected)
{
    struct rdzv_ranges ranges = {0};

    for (uint32_t rank = 0; bits >> rank; rank++) {
        if (bits >> rank & 1)
            rdzv_ranges_add(&ranges, rank);
    }
    ck_assert_str_eq(rdzv_ranges_finish(&ranges), expected);
}

START_TEST(ranks_are_written_as_runs)
{
    assert_ranges(0x00, "no rank");
    assert_ranges(0x01, "rank 0");
    assert_ranges(0x03, "ranks 0-1");
    assert_ranges(0x24, "ranks 2,5");
    assert_ranges(0xe4, "ranks 2,5-7");
}
END_TEST

static unsigned long ranks_accounted_for(const char *text)
{
    char *end = strchr(text, ' ');
    unsigned long count = 0;

    do {
        unsigned long first = strtoul(end + 1, &end, 10);

        count += *end == '-' ? strtoul(end + 1, &end, 10) - first + 1 : 1;
    } while (*end == ',');
    if (*end) {
        count += strtoul(end + strlen(" and "), &end, 10);
        ck_assert_str_eq(end, " more");
    }
    return count;
}

START_TEST(a_list_too_long_to_show_still_counts_every_rank)
{
    uint64_t state = random_seed();

    for (uint32_t count = 1; count < 400; count++) {
        struct rdzv_ranges ranges = {0};
        uint32_t rank = count % 2 ? 0 : UINT32_MAX - 1000;

        for (uint32_t i = 0; i < count; i++)
            rdzv_ranges_add(&ranges, rank += 1 + (uint32_t)random_below(&state, 2));
        ck_assert_uint_eq(ranks_accounted_for(rdzv_ranges_finish(&ranges)), count);
    }
}
END_TEST

void add_text_tests(TCase *tcase)
{
    tcase_add_test(tcase, escaping_leaves_only_printable_ascii);
    tcase_add_test(tcase, escaping_is_cut_between_bytes_at_every_capacity);
    tcase_add_test(tcase, bytes_are_compared_past_a_nul);
    tcase_add_test(tcase, job_names_are_safe_in_a_path_and_a_shell);
    tcase_add_test(tcase, log_levels_are_read_by_name);
    tcase_add_test(tcase, ranks_are_written_as_runs);
    tcase_add_test(tcase, a_list_too_long_to_show_still_counts_every_rank);
}
